//! One cache that the settings name.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::address::{Address, Host};
use super::slots::Member;
use crate::error::Result;

/// A Redis whose URL is read again for each connection.
#[derive(Clone)]
pub struct Endpoint {
    /// `host:port/database`.
    pub name: String,
    read: Arc<dyn Fn() -> Result<Address> + Send + Sync>,
    /// A Cluster's nodes as last seen, for when the one in the URL is gone.
    pub(super) members: Rc<RefCell<Members>>,
}

#[derive(Clone, Default)]
pub struct Members {
    /// The URL's hosts at the time.
    pub found_through: Vec<Host>,
    pub members: Vec<Member>,
}

impl Endpoint {
    pub fn new(read: impl Fn() -> Result<Address> + Send + Sync + 'static) -> Result<Self> {
        Ok(Self { name: read()?.name(), read: Arc::new(read), members: Rc::default() })
    }

    /// Stands for a URL that could not be read: each use fails with `error`.
    pub fn unusable(error: crate::error::Error) -> Self {
        Self { name: "?".into(), read: Arc::new(move || Err(error.clone())), members: Rc::default() }
    }

    /// The number of its database.
    pub fn database(&self) -> Result<i64> {
        Ok(self.address()?.login.database)
    }

    /// The same server, with another database selected.
    pub fn in_database(&self, database: i64) -> Result<Self> {
        self.changed(move |address| address.login.database = database)
    }

    /// The same URL, with one of its hosts.
    pub(super) fn at(&self, host: Host) -> Result<Self> {
        self.changed(move |address| address.hosts = vec![host.clone()])
    }

    fn changed(&self, change: impl Fn(&mut Address) + Send + Sync + 'static) -> Result<Self> {
        let read = self.read.clone();
        Self::new(move || {
            let mut address = read()?;
            change(&mut address);
            Ok(address)
        })
    }

    pub(super) fn address(&self) -> Result<Address> {
        (self.read)()
    }
}
