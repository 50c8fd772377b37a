import com.google.protobuf.ByteString;
import com.google.rpc.BadRequest.FieldViolation;
import io.grpc.Context;
import java.io.File;
import java.nio.file.Path;
import java.security.KeyStore;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import javax.net.ssl.KeyManagerFactory;
import lf.a2a.v1.Part;
import lf.a2a.v1.client.*;
import lf.a2a.v1.travel.v1.Order;

/** See tour.py. {@code Tour AGENT}, or {@code Tour CARDS IDENTITY NAME...}. */
public final class Tour {
  public static void main(String[] args) throws Exception {
    if (args.length == 1) {
      tour(args[0]);
      return;
    }
    var password = "tour".toCharArray();
    var keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
    keys.init(KeyStore.getInstance(new File(args[1] + ".p12"), password), password);
    for (var name : Arrays.copyOfRange(args, 2, args.length)) {
      var builder = builder().identity(keys.getKeyManagers()).bearer("token").follow(name.equals("follow"));
      try (var agent = builder.connect(args[0] + "/" + name)) {
        System.out.println(greet(agent));
      } catch (A2AException error) {
        System.out.println(error.reason() + ": " + error.getMessage());
      }
    }
  }

  static ClientBuilder builder() throws Exception {
    return Client.builder().apiKey(System.getenv("A2A_API_KEY")).ca(Path.of(System.getenv("A2A_CA")));
  }

  static <T extends A2AException> T failure(Class<T> kind, Runnable call) {
    try {
      call.run();
    } catch (A2AException error) {
      return kind.cast(error);
    }
    throw new AssertionError("no " + kind);
  }

  static void tour(String url) throws Exception {
    var agent = builder().connect(url);
    var order = Order.newBuilder().setCity("Oslo").setSeats(2).build();
    var call = agent.bookStream(order, SendOptions.DEFAULT.withContextId("my trip/1"));
    var size = 0;
    var context = "";
    for (var progress : call) {
      size += progress.getChunkBytes().size();
      context = progress.getContextId();
      System.out.println("progress " + size);
    }
    System.out.println("booked " + call.result().getReference() + " after " + size + " bytes in " + context);

    var invalid = failure(A2AException.InvalidParams.class, () -> agent.book(Order.getDefaultInstance()));
    var fields = invalid.violations().stream().map(FieldViolation::getField).sorted().toList();
    System.out.println("invalid " + String.join(" ", fields));

    var file = Part.newBuilder().setRaw(ByteString.copyFrom(new byte[5_000_000])).build();
    var echo = agent.send(List.of(file), SendOptions.DEFAULT).getTask();
    System.out.println("echoed " + echo.getArtifacts(0).getParts(0).getRaw().size());
    var wary = builder().maxMessageSize(100_000).reconnect(Duration.ofMillis(200)).connect(url);
    failure(A2AException.ResourceExhausted.class, () -> wary.get(echo.getId()));
    System.out.println("too large");

    var answer = Parts.of(Map.of("seats", 2, "more", Arrays.asList(null, true, "x")));
    var answered = agent.answer(agent.send("ask").getTask(), answer, SendOptions.DEFAULT);
    var data = answered.getArtifacts(0).getParts(0).getData().getStructValue();
    System.out.println("answered " + (int) data.getFieldsOrThrow("seats").getNumberValue());

    var slow = wary.stream("slow");
    slow.iterator().next();
    System.out.println("waiting");
    var taskId = failure(A2AException.Unavailable.class, slow::result).taskId();
    var canceled = Context.current().withCancellation();
    canceled.close();
    var reason = canceled.call(() -> failure(A2AException.class, agent.watch(taskId)::result)).reason();
    System.out.println(reason.equals("CANCELLED") ? "lost" : reason);
    var watched = agent.watch(taskId);
    for (var event : watched) {
      if (event.hasTask()) {
        agent.cancel(taskId);
      }
    }
    System.out.println("found " + watched.task().getStatus().getState());
  }

  static String greet(Client agent) {
    var turn = agent.stream("hello");
    var told = new StringBuilder();
    turn.forEach(event -> told.append(Parts.text(event.getArtifactUpdate().getArtifact().getPartsList())));
    var reply = turn.result();
    if (reply.hasMessage()) {
      return "message " + Parts.text(reply.getMessage().getPartsList());
    }
    return told + " folded " + Parts.text(reply.getTask()) + " " + reply.getTask().getStatus().getState();
  }
}
