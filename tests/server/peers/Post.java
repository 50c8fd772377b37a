import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Posts with the JDK's client on its defaults. Arguments: pairs of a URL and a body. Prints as `curl -w` is told to. */
public class Post {
  public static void main(String[] arguments) throws Exception {
    var client = HttpClient.newHttpClient();
    for (int at = 0; at < arguments.length; at += 2) {
      var request = HttpRequest.newBuilder(URI.create(arguments[at]))
          .header("Content-Type", "application/json")
          .POST(HttpRequest.BodyPublishers.ofString(arguments[at + 1]));
      var response = client.send(request.build(), HttpResponse.BodyHandlers.ofString());
      System.out.print(response.body() + "\nstatus " + response.statusCode() + "\n");
    }
  }
}
