//! Tells the process's metrics about each call to a cloud.

use std::sync::OnceLock;
use std::time::Duration;

/// One finished request.
pub struct Call<'a> {
    /// The server, without its port.
    pub host: &'a str,
    /// The HTTP status. `None` if no reply came.
    pub status: Option<u16>,
    /// The time until the reply's headers came, or the request failed.
    pub duration: Duration,
}

type Observer = Box<dyn Fn(&Call<'_>) + Send + Sync>;

static OBSERVER: OnceLock<Observer> = OnceLock::new();

/// Makes every later call reach `observer`. A process has one observer, so only the first is kept.
pub fn observe_calls(observer: impl Fn(&Call<'_>) + Send + Sync + 'static) {
    OBSERVER.get_or_init(|| Box::new(observer));
}

impl Call<'_> {
    /// Reports the call. [`Http`](crate::Http) does so itself; a vendor's SDK needs a hook that calls this.
    pub fn report(&self) {
        OBSERVER.get().inspect(|observer| observer(self));
    }
}
