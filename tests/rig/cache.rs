//! Talking to a Redis or a Cluster as the application would: seeding keys, and seeing which are gone.

use std::time::Duration;

use redis::cluster::ClusterClient;
use redis::{Client, Cmd, ConnectionLike, FromRedisValue, RedisResult, ToRedisArgs, Value};

use super::PATIENCE;

pub type Connection = Box<dyn ConnectionLike + Send>;

/// Builds a command from a tuple, such as `("SET", key, 1)`.
pub fn command(words: impl ToRedisArgs) -> Cmd {
    let mut command = Cmd::new();
    command.arg(words);
    command
}

/// The address of a Redis, or the addresses of a Cluster's nodes.
#[derive(Clone)]
pub enum Cache {
    Single(u16),
    Cluster(Vec<u16>),
}

fn url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}

fn owned(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<Vec<u8>> {
    keys.into_iter().map(|key| key.as_ref().to_vec()).collect()
}

fn listed(keys: &[Vec<u8>]) -> String {
    let first: Vec<_> = keys.iter().take(12).map(|key| format!("{:.200}", key.escape_ascii().to_string())).collect();
    format!("{} ({} in all)", first.join(", "), keys.len())
}

/// A read with a timeout fails if another test's child process ends at the wrong moment, and its signal lands here.
fn uninterrupted<T>(mut exchange: impl FnMut() -> RedisResult<T>) -> RedisResult<T> {
    loop {
        match exchange() {
            Err(error) if error.to_string().contains("Interrupted system call") => {}
            result => return result,
        }
    }
}

impl Cache {
    pub fn port(&self) -> u16 {
        match self {
            Self::Single(port) => *port,
            Self::Cluster(ports) => ports[0],
        }
    }

    pub fn url(&self) -> String {
        url(self.port())
    }

    fn single(&self) -> RedisResult<redis::Connection> {
        let connection = uninterrupted(|| Client::open(self.url())?.get_connection_with_timeout(PATIENCE))?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    pub fn connect(&self) -> RedisResult<Connection> {
        Ok(match self {
            Self::Single(_) => Box::new(self.single()?),
            Self::Cluster(ports) => {
                let client = ClusterClient::builder(ports.iter().copied().map(url)).retries(3).max_retry_wait(100);
                Box::new(client.min_retry_wait(10).response_timeout(PATIENCE).build()?.get_connection()?)
            }
        })
    }

    pub fn try_ask<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> RedisResult<T> {
        let command = command(words);
        uninterrupted(|| command.query(&mut *self.connect()?))
    }

    /// Sends a command, such as `("GET", key)`, and returns its answer.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> T {
        self.try_ask(words).expect("an answer from Redis")
    }

    #[track_caller]
    pub fn run(&self, words: impl ToRedisArgs) {
        self.ask::<Value>(words).extract_error().expect("Redis accepts the command");
    }

    pub fn try_ask_each<T: FromRedisValue>(&self, commands: impl IntoIterator<Item = Cmd>) -> RedisResult<Vec<T>> {
        let commands: Vec<_> = commands.into_iter().collect();
        uninterrupted(|| self.send_each(&commands))
    }

    fn send_each<T: FromRedisValue>(&self, commands: &[Cmd]) -> RedisResult<Vec<T>> {
        let mut connection = self.connect()?;
        if let Self::Cluster(_) = self {
            return commands.iter().map(|command| command.query(&mut *connection)).collect();
        }
        let mut answers = Vec::new();
        for chunk in commands.chunks(5000) {
            let mut pipeline = redis::pipe();
            for command in chunk {
                pipeline.add_command(command.clone());
            }
            for answer in pipeline.query::<Vec<Value>>(&mut *connection)? {
                answers.push(T::from_redis_value(answer)?);
            }
        }
        Ok(answers)
    }

    #[track_caller]
    pub fn ask_each<T: FromRedisValue>(&self, commands: impl IntoIterator<Item = Cmd>) -> Vec<T> {
        self.try_ask_each(commands).expect("answers from Redis")
    }

    #[track_caller]
    pub fn get(&self, key: &str) -> Option<String> {
        self.ask(("GET", key))
    }

    /// The keys of one node that match a glob, sorted.
    #[track_caller]
    pub fn keys(&self, glob: &str) -> Vec<String> {
        let mut keys: Vec<String> = self.ask(("KEYS", glob));
        keys.sort();
        keys
    }

    /// Caches the value `old` under each key.
    #[track_caller]
    pub fn seed(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.ask_each::<()>(keys.into_iter().map(|key| command(("SET", key.as_ref(), "old"))));
    }

    fn those(&self, keys: &[Vec<u8>], cached: bool) -> RedisResult<Vec<Vec<u8>>> {
        let found = self.try_ask_each::<bool>(keys.iter().map(|key| command(("EXISTS", key))))?;
        Ok(keys.iter().zip(found).filter(|(_, found)| *found == cached).map(|(key, _)| key.clone()).collect())
    }

    /// Those of the keys that are cached now.
    #[track_caller]
    pub fn present(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<Vec<u8>> {
        self.those(&owned(keys), true).expect("answers from Redis")
    }

    /// Waits until none of the keys is cached, and returns how long that took.
    #[track_caller]
    pub fn gone(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Duration {
        self.gone_within(PATIENCE, keys)
    }

    #[track_caller]
    pub fn gone_within(&self, limit: Duration, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Duration {
        let mut left = owned(keys);
        super::wait_for(limit, || {
            left = self.those(&left, true).map_err(|error| error.to_string())?;
            if left.is_empty() { Ok(()) } else { Err(format!("still cached: {}", listed(&left))) }
        })
    }

    /// Demands that all the keys are cached now.
    #[track_caller]
    pub fn kept(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) {
        let missing = self.those(&owned(keys), false).expect("answers from Redis");
        assert!(missing.is_empty(), "deleted without cause: {}", listed(&missing));
    }

    /// Subscribes, and returns a function that gives the messages published since its last call.
    pub fn subscribe(&self, channel: &str) -> impl FnMut() -> Vec<String> + use<> {
        let mut connection = self.single().expect("a connection to Redis");
        command(("SUBSCRIBE", channel)).exec(&mut connection).unwrap();
        move || {
            // The answer to this comes after every message published so far.
            connection.send_packed_command(&command("PING").get_packed_command()).unwrap();
            let next =
                || Vec::<String>::from_redis_value(uninterrupted(|| connection.recv_response()).unwrap()).unwrap();
            let messages = std::iter::repeat_with(next).take_while(|words| words[0] == "message");
            messages.map(|mut words| words.remove(2)).collect()
        }
    }
}
