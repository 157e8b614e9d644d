//! The one error type. It tells what is worth retrying from what only the operator can mend.

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub const MOST_PROBLEMS_SHOWN: usize = 20;
pub const SILENT_REPLICA: &str = "this server applies another server's changes without logging them. Turn \
    log_slave_updates on (log_replica_updates from MySQL 8.0.26), or point UNSTALE_MYSQL_URL at the only primary";

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Settings that cannot work. The text names the cause and the remedy.
    #[error("{0}")]
    Settings(String),
    /// `code` is the server's error number, if it was the server that spoke.
    #[error("MySQL: {message}")]
    MySql { code: Option<u16>, message: String },
    #[error("Redis: {0}")]
    Redis(String),
    /// A failure on this host, such as a lack of file descriptors.
    #[error("{0}")]
    System(String),
}

impl Error {
    pub fn mysql(message: impl ToString) -> Self {
        Self::MySql { code: None, message: message.to_string() }
    }

    /// For a connection that has reached a server other than the one whose log is being read.
    pub fn another_server() -> Self {
        Self::mysql("another server answers at the address")
    }

    /// Fails if there are any. A long list has one cause, so only its start is shown.
    pub fn unless_empty(mut problems: Vec<String>) -> Result<()> {
        if problems.len() > MOST_PROBLEMS_SHOWN {
            let rest = problems.split_off(MOST_PROBLEMS_SHOWN);
            problems.push(format!("and {} more; `unstale check --json` lists all", rest.len()));
        }
        if problems.is_empty() { Ok(()) } else { Err(Self::Settings(problems.join("\n"))) }
    }

    /// Whether MySQL has refused for a reason that asking again will not change.
    pub fn is_lasting_refusal(&self) -> bool {
        // Out of disk, memory or connections; shutting down; a lock that timed out; a query or connection that was ended.
        const PASSING: [u16; 15] =
            [1021, 1037, 1038, 1040, 1041, 1053, 1114, 1205, 1213, 1226, 1317, 1927, 1969, 3024, 4031];
        self.mysql_code().is_some_and(|code| !PASSING.contains(&code))
    }

    /// Whether MySQL is down or out of reach, as in a restart.
    pub fn is_outage(&self) -> bool {
        // Too many connections; shutting down; the connection was ended.
        matches!(self, Self::MySql { code: None | Some(1040 | 1053 | 1927), .. })
    }

    /// Fails unless it was MySQL itself that refused, which leaves the connection sound.
    pub fn forgive_refusal(self) -> Result<()> {
        if self.mysql_code().is_some() { Ok(()) } else { Err(self) }
    }

    pub fn is_silent_replica(&self) -> bool {
        matches!(self, Self::MySql { message, .. } if message == SILENT_REPLICA)
    }

    pub fn mysql_code(&self) -> Option<u16> {
        match self {
            Self::MySql { code, .. } => *code,
            _ => None,
        }
    }
}

/// `. Did you mean X?` for the candidate nearest to `name`, or nothing if there is no candidate.
pub fn did_you_mean<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let name = name.to_lowercase();
    candidates
        .into_iter()
        .min_by_key(|candidate| strsim::damerau_levenshtein(&name, &candidate.as_ref().to_lowercase()))
        .map(|nearest| format!(". Did you mean {}?", nearest.as_ref()))
        .unwrap_or_default()
}

/// What to do about a server's certificate that was refused with this message.
pub fn certificate_remedy(refusal: &str) -> &'static str {
    if refusal.contains("UnsupportedCertVersion") {
        "It is an X.509 version 1 certificate, which cannot be verified. Issue it again with a subjectAltName \
         extension, which makes it version 3"
    } else {
        "Set the URL's ssl-ca to the CA that signed it, and use a host name that it lists"
    }
}
