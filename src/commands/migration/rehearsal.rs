//! Puts a migration's statements through the daemon's planner, with the tables as each would leave them.

use std::collections::BTreeMap;

use crate::config::Settings;
use crate::error::Result;
use crate::model::{Point, TableName};
use crate::mysql::schema::{Schema, listing};
use crate::mysql::statement::{Statement, Write};
use crate::mysql::stored_code::StoredCode;
use crate::mysql::{Connection, server};
use crate::plan::{Planner, Work};
use crate::sql::{Dialect, Lexer, Token};

/// These are never in the binlog.
const UNLOGGED: [&str; 10] =
    ["BEGIN", "START", "COMMIT", "ROLLBACK", "LOCK", "UNLOCK", "SHOW", "EXPLAIN", "DESCRIBE", "CHECK"];

pub struct Rehearsal<'a> {
    settings: &'a Settings,
    mysql: Connection,
    planner: Planner,
    at: Point,
    database: String,
    /// As the script has set it, and as a new one is.
    session: Session,
    defaults: Session,
    default_collations: BTreeMap<TableName, String>,
}

#[derive(Clone, Copy)]
struct Session {
    dialect: Dialect,
    logs_rows: bool,
    is_logged: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub work: Work,
    pub note: Option<&'static str>,
    /// It may change rows without the daemon seeing it.
    pub is_hidden: bool,
}

impl<'a> Rehearsal<'a> {
    pub async fn new(settings: &'a Settings, mut mysql: Connection, schema: Schema) -> Result<Self> {
        let sql = "SELECT @@GLOBAL.sql_mode, @@GLOBAL.binlog_format";
        let (modes, format) = mysql.rows::<(String, String)>(sql).await?.pop().unwrap_or_default();
        let defaults = Session { dialect: Dialect::of_modes(&modes), logs_rows: format == "ROW", is_logged: true };
        Ok(Self {
            at: server::log_end(&mut mysql)
                .await
                .map_err(|error| settings.mysql.explain(error, "REPLICATION CLIENT"))?
                .point,
            planner: Planner::new(settings.rules.clone(), schema, mysql.server.mariadb),
            database: settings.mysql.database.clone().unwrap_or_default(),
            session: defaults,
            defaults,
            default_collations: BTreeMap::new(),
            settings,
            mysql,
        })
    }

    pub async fn take(&mut self, text: &str) -> Result<Outcome> {
        let mut lexer = Lexer::in_dialect(text.as_bytes(), self.session.dialect);
        let noted = |note| Ok(Outcome { note: Some(note), ..Outcome::default() });
        let statement = Statement::read(text.as_bytes(), &self.database, self.session.dialect);
        let mut note = None;
        match &statement {
            _ if lexer.eat_any(&UNLOGGED) => return Ok(Outcome::default()),
            _ if lexer.eat("USE") => {
                self.database = lexer.name().unwrap_or_default();
                return Ok(Outcome::default());
            }
            _ if !lexer.clone().eat("SET STATEMENT") && lexer.eat("SET") => {
                std::iter::from_fn(|| lexer.list_item()).for_each(|assignment| self.set(assignment));
                return Ok(Outcome::default());
            }
            Statement::Writes(_)
            | Statement::Rewrites(_)
            | Statement::Redefines(..)
            | Statement::DropsDatabase(_)
            | Statement::Unknown
                if !self.session.is_logged =>
            {
                let note = Some("sql_log_bin is off, so the daemon does not see it and keys can go stale");
                return Ok(Outcome { note, is_hidden: true, ..Outcome::default() });
            }
            Statement::Writes(_) if self.session.logs_rows && lexer.eat("CALL") => {
                return noted("DDL inside the procedure is not looked at");
            }
            Statement::Writes(_) if self.session.logs_rows => {
                return noted("the keys of changed rows are deleted one by one");
            }
            // With row logging, the query of CREATE TABLE … SELECT is left out of the log.
            Statement::Unknown if self.session.logs_rows && lexer.eat("CREATE TABLE") => return Ok(Outcome::default()),
            Statement::Unknown => note = Some("unstale does not know this statement, so it would sweep every rule"),
            Statement::Rewrites(tables) | Statement::Redefines(tables, _)
                if !tables.iter().any(|it| self.has_rules(it)) =>
            {
                note = Some("no rule is on a table of this name");
            }
            _ => {}
        }
        let altered = if let Statement::Redefines(tables, _) = &statement { tables.first().cloned() } else { None };
        if let Some(write) = self.planner.statement(statement, 0..=0, &self.at) {
            self.write(&write).await?;
        }
        let altered = altered.map(|name| self.planner.schema.case.fold(name)).filter(|_| lexer.clone().eat("ALTER"));
        let mut tables = Vec::new();
        for name in self.planner.outdated.tables.clone() {
            let mut table = self.planner.schema.table(&name).cloned();
            if let Some(table) = table.as_mut().filter(|_| altered.as_ref() == Some(&name)) {
                table.alter(lexer.clone(), self.default_collation(&name).await?);
            }
            tables.push((name, table));
        }
        self.planner.update(tables);
        self.planner.finish_statements();
        self.planner.pass(&self.at);
        Ok(Outcome { work: std::mem::take(&mut self.planner.work), note, is_hidden: false })
    }

    fn has_rules(&self, table: &TableName) -> bool {
        self.planner.cares_for(&self.planner.schema.case.fold(table.clone()))
    }

    /// A value from a variable is taken for the server's own, which is what a dump puts back.
    fn set(&mut self, mut assignment: Lexer) {
        let target: Vec<_> = assignment.by_ref().take_while(|token| *token != Token::Mark(b'=')).collect();
        let is_users = target.iter().filter(|token| **token == Token::Mark(b'@')).count() == 1;
        let is_global = target.iter().any(|token| token.is_any(&["GLOBAL", "PERSIST"]));
        let Some(name) = target.iter().rfind(|token| token.is_name()).filter(|_| !is_users && !is_global) else {
            return;
        };
        let value = match assignment.next().filter(|token| !token.is("DEFAULT")) {
            Some(Token::Word(value) | Token::Quoted(_, value)) => Some(String::from_utf8_lossy(value).to_uppercase()),
            _ => None,
        };
        if name.is("sql_mode") {
            self.session.dialect = value.map_or(self.defaults.dialect, |modes| Dialect::of_modes(&modes));
        } else if name.is("binlog_format") {
            self.session.logs_rows = value.map_or(self.defaults.logs_rows, |format| format == "ROW");
        } else if name.is("sql_log_bin") {
            self.session.is_logged = value.is_none_or(|value| !["0", "OFF", "FALSE"].contains(&&*value));
        }
    }

    async fn write(&mut self, write: &Write) -> Result<()> {
        if !self.planner.is_ignored(write, &self.settings.ignore_statements_on) {
            let databases = write.tables.iter().chain(&write.functions).map(|name| name.database.clone()).collect();
            self.planner.stored_code = Some(StoredCode::read(&mut self.mysql, databases).await?);
            self.planner.write(write);
        }
        Ok(())
    }

    async fn default_collation(&mut self, name: &TableName) -> Result<&mut String> {
        if !self.default_collations.contains_key(name) {
            let found = listing::default_collation(&mut self.mysql, name).await?;
            self.default_collations.insert(name.clone(), found);
        }
        Ok(self.default_collations.entry(name.clone()).or_default())
    }

    pub async fn close(self) {
        self.mysql.close().await;
    }
}
