//! See tour.py. `tour AGENT`, or `tour CARDS IDENTITY NAME...`.

use std::time::Duration;
use std::{env, fs};

use a2a_stubs::client::{Builder, Client, ErrorKind, Event, Reply, Result};
use a2a_stubs::travel_v1::Order;
use a2a_stubs::{Part, Task, part::Content};
use prost_types::Value;
use prost_types::value::Kind;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<_> = env::args().collect();
    let [_, url, identity, names @ ..] = &args[..] else {
        // Spawning shows that every call can move between threads.
        return tokio::spawn(tour(args[1].clone())).await.unwrap();
    };
    let read = |suffix| fs::read(format!("{identity}.{suffix}")).unwrap();
    for name in names {
        let builder = builder().identity(read("pem"), read("key")).bearer("token");
        match greet(builder.follow(name == "follow"), &format!("{url}/{name}")).await {
            Ok(line) => println!("{line}"),
            Err(error) => println!("{}: {error}", error.reason()),
        }
    }
    Ok(())
}

fn builder() -> Builder {
    let ca = fs::read(env::var("A2A_CA").unwrap()).unwrap();
    let key = env::var("A2A_API_KEY").unwrap();
    Client::builder().api_key(key).ca(ca)
}

fn task_of(reply: Reply) -> Task {
    match reply {
        Reply::Task(task) => task,
        Reply::Message(message) => panic!("{message:?}"),
    }
}

async fn tour(url: String) -> Result<()> {
    let agent = builder().connect(&url).await?;
    let order = Order {
        city: Some("Oslo".into()),
        seats: Some(2),
        ..Default::default()
    };
    let mut call = agent.book(order).context_id("my trip/1");
    let mut size = 0;
    let mut context = String::new();
    while let Some(progress) = call.next().await? {
        size += progress.chunk.len();
        context = progress.context_id;
        println!("progress {size}");
    }
    let reference = call.await?.reference.unwrap();
    println!("booked {reference} after {size} bytes in {context}");

    let invalid = agent.book(Order::default()).await.unwrap_err();
    assert_eq!(invalid.kind(), ErrorKind::InvalidParams);
    let mut fields = Vec::from_iter(invalid.violations().into_iter().map(|each| each.field));
    fields.sort();
    println!("invalid {}", fields.join(" "));

    let file = Part::from(Content::Raw(vec![0; 5_000_000]));
    let echo = task_of(agent.send(vec![file]).await?);
    if let Some(Content::Raw(bytes)) = &echo.artifacts[0].parts[0].content {
        println!("echoed {}", bytes.len());
    }
    let wary = builder().max_message_size(100_000);
    let wary = wary.reconnect(Duration::from_millis(200));
    let wary = wary.connect(&url).await?;
    let refusal = wary.get(&echo.id).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ResourceExhausted);
    println!("too large");

    let asking = task_of(agent.send("ask").await?);
    let answer = serde_json::json!({"seats": 2, "more": [null, true, "x"]});
    let answered = agent.answer(&asking, answer).await?;
    if let Some(Content::Data(data)) = &answered.artifacts[0].parts[0].content
        && let Some(Kind::StructValue(data)) = &data.kind
        && data.fields["seats"] == Value::from(2)
    {
        println!("answered 2");
    }

    let mut slow = wary.stream("slow");
    slow.next().await?;
    println!("waiting");
    let lost = slow.result().await.unwrap_err();
    assert_eq!(lost.kind(), ErrorKind::Unavailable);
    println!("lost");
    let mut watched = agent.watch(lost.task_id().unwrap());
    while let Some(event) = watched.next().await? {
        if let Event::Task(task) = event {
            agent.cancel(&task.id).await?;
        }
    }
    println!("found {}", watched.task().state().as_str_name());
    Ok(())
}

async fn greet(builder: Builder, url: &str) -> Result<String> {
    let mut turn = builder.connect(url).await?.stream("hello");
    let mut told = String::new();
    while let Some(event) = turn.next().await? {
        if let Event::ArtifactUpdate(update) = event {
            let chunk = update.artifact.unwrap();
            told.extend(chunk.parts.iter().filter_map(Part::as_text));
        }
    }
    Ok(match turn.result().await? {
        Reply::Message(message) => format!("message {}", message.text()),
        Reply::Task(task) => {
            let state = task.state().as_str_name();
            format!("{told} folded {} {state}", task.text())
        }
    })
}
