//! What the link needs of one connection.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::model::Endpoint;
use crate::store::Session;

/// A connection to one server. Dropping it leaves the session, with its nodes, on the server.
#[async_trait]
pub trait Line: Send + Sync + 'static {
    fn session(&self) -> Arc<dyn Session>;

    /// The server as it is configured.
    fn server(&self) -> &Endpoint;

    /// The server may clamp the session timeout that we ask for.
    fn granted_timeout(&self) -> Duration;

    /// Returns when the connection breaks.
    async fn lost(&mut self);

    /// Ends the session, which removes its nodes.
    async fn close(self);
}
