//! Keeps the schema from one session to the next, and current while the daemon stands by. With thousands of tables, to
//! read it anew would stop all deletes for many seconds.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Instant;

use super::stream::Stream;
use crate::config::Settings;
use crate::engine::{Join, StreamRequest};
use crate::error::Result;
use crate::model::{Position, Signatures};
use crate::mysql::binlog::{Binlog, Cursor, Event};
use crate::mysql::schema::Schema;
use crate::mysql::{Connection, server};
use crate::plan::{Planner, Reason};
use crate::retry::{Backoff, TIMEOUT};

/// A schema that shows all logged DDL before the position. It is empty while a task has the schema. Clones share it.
#[derive(Clone, Default)]
pub struct KeptSchema(Rc<RefCell<Option<(Schema, Position)>>>);

impl KeptSchema {
    /// For a task that is being ended.
    pub fn put_back(&self, planner: &mut Planner, position: Position) {
        self.0.replace(Some((std::mem::take(&mut planner.schema), position)));
    }

    pub fn is_there(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// The schema, if the stream brings all DDL that it lacks. `stored` are the tables as the checkpoint has
    /// them. Those that differ are read again, since another daemon may have found DDL that is in no log.
    pub async fn take_for(
        &self,
        stream: &Stream,
        stored: &Signatures,
        mysql: &mut Connection,
    ) -> Result<Option<Schema>> {
        let start = stream.cursor.position();
        let is_usable = |(_, position): &(Schema, Position)| {
            stream.join == Join::SameLog && start.order_in_one_log(position).is_some_and(|order| order.is_le())
        };
        let Some((mut schema, _)) = self.0.take().filter(is_usable) else { return Ok(None) };
        let names = stored.keys().chain(schema.tables().map(|(name, _)| name));
        let differs = |name: &&_| schema.table(name).map(|table| &table.signature) != stored.get(name);
        let outdated: BTreeSet<_> = names.filter(differs).cloned().collect();
        if !outdated.is_empty() {
            for (name, table) in schema.read_settled(mysql, &outdated).await? {
                schema.set(name, table);
            }
        }
        Ok(Some(schema))
    }
}

/// A standby's task: it reads the binlog for its DDL alone.
pub async fn follow(settings: Rc<Settings>, kept: KeptSchema) {
    let mut backoff = Backoff::default();
    loop {
        let began = Instant::now();
        let Err(error) = follow_one_stream(&settings, &kept).await;
        // Otherwise a part of the log that cannot be read would stop it for ever.
        if error.is_lasting_refusal() {
            kept.0.take();
        }
        if began.elapsed() > 2 * TIMEOUT {
            backoff.reset();
        }
        tokio::time::sleep_until(backoff.after(&error, Instant::now()).into()).await;
    }
}

async fn follow_one_stream(settings: &Settings, kept: &KeptSchema) -> Result<Infallible> {
    let mut mysql = Connection::open(&settings.mysql).await?;
    let log_end = server::log_end(&mut mysql).await?;
    let at_end = StreamRequest::at_end(&log_end, Join::Gap(Reason::LostLog));
    let request = match &*kept.0.borrow() {
        Some((_, position)) if position.point.server == log_end.point.server => {
            StreamRequest { position: position.clone(), join: Join::SameLog }
        }
        _ => at_end,
    };
    let Stream { binlog, cursor, join } = Stream::open(settings, request, &log_end).await?;
    let schema = match kept.0.take() {
        Some((schema, _)) if join == Join::SameLog => schema,
        _ => Schema::load(&mut mysql, &settings.rules).await?,
    };
    let planner = Planner::new(settings.rules.clone(), schema, mysql.server.mariadb);
    Follower { settings, kept, mysql, planner, cursor }.read(binlog).await
}

struct Follower<'a> {
    settings: &'a Settings,
    kept: &'a KeptSchema,
    mysql: Connection,
    planner: Planner,
    cursor: Cursor,
}

impl Follower<'_> {
    async fn read(&mut self, mut binlog: Binlog) -> Result<Infallible> {
        loop {
            while let Some(event) = binlog.next(&mut self.cursor)? {
                let Event::Statement(statement, ran) = event else { continue };
                self.planner.statement(*statement, ran, &self.cursor.boundary());
                let Planner { outdated, schema, .. } = &mut self.planner;
                if !outdated.is_empty() {
                    let tables = match outdated.is_total {
                        true => schema.read_all(&mut self.mysql, &self.settings.rules).await?,
                        false => schema.read_settled(&mut self.mysql, &outdated.tables).await?,
                    };
                    self.planner.update(tables);
                    self.planner.finish_statements();
                }
                self.planner.work = Default::default();
            }
            binlog.fill_in_time().await?;
        }
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        self.kept.put_back(&mut self.planner, self.cursor.position());
    }
}
