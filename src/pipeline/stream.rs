//! Opens the binlog where it is wanted, or at its end if MySQL no longer has that part.

use crate::config::Settings;
use crate::engine::{Join, StreamRequest};
use crate::error::{Error, Result};
use crate::model::LogEnd;
use crate::mysql::Connection;
use crate::mysql::binlog::{Binlog, Cursor, LOG_LOST};
use crate::plan::Reason;

pub struct Stream {
    pub binlog: Binlog,
    pub cursor: Cursor,
    pub join: Join,
}

impl Stream {
    /// `log_end` is that of the server at the address.
    pub async fn open(settings: &Settings, request: StreamRequest, log_end: &LogEnd) -> Result<Self> {
        Self::open_at(settings, Cursor::at(request.position), request.join, log_end).await
    }

    pub async fn open_at(settings: &Settings, cursor: Cursor, join: Join, log_end: &LogEnd) -> Result<Self> {
        match Self::request(settings, cursor, join, log_end).await {
            Err(error) if error.mysql_code() == Some(LOG_LOST) => {
                tracing::warn!("{error}; continuing from the end of the binlog");
                let StreamRequest { position, join } = StreamRequest::at_end(log_end, Join::Gap(Reason::LostLog));
                Self::request(settings, Cursor::at(position), join, log_end).await
            }
            result => result,
        }
    }

    async fn request(settings: &Settings, mut cursor: Cursor, join: Join, log_end: &LogEnd) -> Result<Self> {
        let connection = Connection::open(&settings.mysql).await?;
        let server = &connection.server;
        if server.id != log_end.point.server {
            return Err(Error::mysql("more than one server answers at the address"));
        }
        let gtids = if join == Join::ByGtids { cursor.position().gtids } else { None };
        if gtids.as_ref().is_some_and(|gtids| !server.has_gtids || !gtids.suits(server.mariadb)) {
            return Err(Error::Settings(
                "UNSTALE_START_FROM: the server has no GTIDs of this kind. Give FILE:POSITION".into(),
            ));
        }
        let binlog = Binlog::open(&settings.mysql, connection, &mut cursor, gtids.as_ref()).await?;
        tracing::info!(cache = settings.redis.name, position = %cursor.boundary(), "reading the binlog");
        Ok(Self { binlog, cursor, join })
    }
}
