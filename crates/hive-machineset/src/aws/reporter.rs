//! Reports EC2's calls to the process's metrics, which the SDK's own transport does not reach.

use std::time::Instant;

use aws_sdk_ec2::config::interceptors::{
    BeforeTransmitInterceptorContextRef, FinalizerInterceptorContextRef,
};
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::BoxError;
use keelson_cloud::Call;
use parking_lot::Mutex;
use url::Url;

/// Reports each attempt of one call.
#[derive(Debug, Default)]
pub struct Reporter {
    /// The host and the start of the attempt that has no reply yet.
    pending: Mutex<Option<(String, Instant)>>,
}

impl Reporter {
    fn finish(&self, status: Option<u16>) {
        if let Some((host, sent)) = self.pending.lock().take() {
            Call { host: &host, status, duration: sent.elapsed() }.report();
        }
    }
}

impl Intercept for Reporter {
    fn name(&self) -> &'static str {
        "Reporter"
    }

    fn read_before_transmit(
        &self,
        context: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let url = Url::parse(context.request().uri()).ok();
        let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
        *self.pending.lock() = Some((host.into(), Instant::now()));
        Ok(())
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.finish(context.response().map(|reply| reply.status().as_u16()));
        Ok(())
    }
}

/// A timeout drops the call without running any hook.
impl Drop for Reporter {
    fn drop(&mut self) {
        self.finish(None);
    }
}
