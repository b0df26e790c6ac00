//! Permits: the values that a mutating call needs, and that only the gate can issue.
//!
//! Each example that compiles is followed by variants that must not compile.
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
//! A destroy needs a check of ownership, so only [`Pass::destroy`](crate::Pass::destroy) permits one:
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
//! `plan` does not count bookkeeping as a change, so a bookkeeping permit allows only edits of metadata:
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
use crate::leadership::Leadership;

/// Permission for one mutating API call. Only the gate issues it. A client whose mutating methods take a
/// permit therefore cannot change anything on a standby, or under `plan`.
pub struct Permit<'a>(pub(crate) &'a Leadership);

/// Permission for a call that creates a new resource each time it is sent. The intent has been stored.
pub struct CreatePermit<'a>(pub(crate) Permit<'a>);

/// Permission for a call that destroys a resource. A fresh read has shown that the resource belongs to the
/// object.
pub struct DestroyPermit<'a>(pub(crate) Permit<'a>);

/// Permission to edit the metadata of an object in another cluster.
pub struct BookkeepingPermit<'a>(pub(crate) Permit<'a>);

impl Permit<'_> {
    /// Fails if the lease has expired since the permit was issued, which can happen during a slow login.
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
