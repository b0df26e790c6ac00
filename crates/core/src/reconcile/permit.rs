//! The values that a changing call needs, and that only the framework can make.
//!
//! Each example here is followed by a twin that differs in one line and must not compile.
//!
//! A permit is lent to one closure, and cannot be kept for later:
//!
//! ```
//! # use keelson_core::{Change, Pass, Permit, Reconciled, Result};
//! async fn start(_: Permit<'_>) -> Result<()> { Ok(()) }
//!
//! async fn apply<K: Reconciled>(pass: &mut Pass<K>, change: Change) -> Result<()> {
//!     pass.change(change, async |permit| start(permit).await).await?
//! }
//! ```
//!
//! ```compile_fail
//! # use keelson_core::{Change, Pass, Permit, Reconciled, Result};
//! async fn start(_: Permit<'_>) -> Result<()> { Ok(()) }
//!
//! async fn apply<K: Reconciled>(pass: &mut Pass<K>, change: Change) -> Result<()> {
//!     start(pass.change(change, async |permit| Result::<_>::Ok(permit)).await??).await
//! }
//! ```
//!
//! A create needs an intent, so only [`Pass::ensure`](crate::Pass::ensure) permits one:
//!
//! ```compile_fail,E0308
//! # use keelson_core::{Change, CreatePermit, Pass, Reconciled, Result};
//! async fn start(_: CreatePermit<'_>) -> Result<()> { Ok(()) }
//!
//! async fn apply<K: Reconciled>(pass: &mut Pass<K>, change: Change) -> Result<()> {
//!     pass.change(change, async |permit| start(permit).await).await?
//! }
//! ```
//!
//! A destroy needs a proof, so only [`Pass::destroy`](crate::Pass::destroy) permits one:
//!
//! ```compile_fail,E0308
//! # use keelson_core::{Change, DestroyPermit, Pass, Reconciled, Result};
//! async fn start(_: DestroyPermit<'_>) -> Result<()> { Ok(()) }
//!
//! async fn apply<K: Reconciled>(pass: &mut Pass<K>, change: Change) -> Result<()> {
//!     pass.change(change, async |permit| start(permit).await).await?
//! }
//! ```
//!
//! A plan does not count bookkeeping as a change, so its permit pays for metadata and nothing else:
//!
//! ```
//! # use keelson_core::{BookkeepingPermit, Change, Pass, Reconciled, Result};
//! async fn send(_: BookkeepingPermit<'_>) -> Result<()> { Ok(()) }
//!
//! async fn apply<K: Reconciled>(pass: &mut Pass<K>, change: Change) -> Result<()> {
//!     pass.bookkeeping(change, async |permit| send(permit).await).await
//! }
//! ```
//!
//! ```compile_fail,E0308
//! # use keelson_core::{Change, DestroyPermit, Pass, Reconciled, Result};
//! async fn send(_: DestroyPermit<'_>) -> Result<()> { Ok(()) }
//!
//! async fn apply<K: Reconciled>(pass: &mut Pass<K>, change: Change) -> Result<()> {
//!     pass.bookkeeping(change, async |permit| send(permit).await).await
//! }
//! ```
//!
//! ```compile_fail,E0308
//! # use keelson_core::{Change, Pass, Permit, Reconciled, Result};
//! async fn send(_: &Permit<'_>) -> Result<()> { Ok(()) }
//!
//! async fn apply<K: Reconciled>(pass: &mut Pass<K>, change: Change) -> Result<()> {
//!     pass.bookkeeping(change, async |permit| send(&permit).await).await
//! }
//! ```

use std::ops::Deref;

use crate::Result;
use crate::process::Leadership;

/// Allows one changing call. Only the gate hands it out, so a client whose changing methods take one
/// cannot be used by a standby, or under `plan`.
pub struct Permit<'a>(pub(super) &'a Leadership);

/// Allows a call that makes a new resource each time it is sent. The intent has been stored.
pub struct CreatePermit<'a>(pub(super) Permit<'a>);

/// Allows a call that destroys a resource. A fresh read has shown that it is the object's.
pub struct DestroyPermit<'a>(pub(super) Permit<'a>);

/// Allows an edit of the metadata of an object in another cluster.
pub struct BookkeepingPermit<'a>(pub(crate) Permit<'a>);

impl Permit<'_> {
    /// Fails if the lease has run out since the permit was given, as it may during a login.
    pub(crate) fn check(&self) -> Result<()> {
        self.0.check()
    }
}

impl<'a> Deref for CreatePermit<'a> {
    type Target = Permit<'a>;

    fn deref(&self) -> &Permit<'a> {
        &self.0
    }
}

impl<'a> Deref for DestroyPermit<'a> {
    type Target = Permit<'a>;

    fn deref(&self) -> &Permit<'a> {
        &self.0
    }
}
