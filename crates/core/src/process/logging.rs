//! Logs, on standard error.

use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, registry};

use super::Format;
use super::log_fields::WithExtraFields;

/// The log level for a klog verbosity. By default, `plan` and `doctor` log only errors.
pub(super) fn level(verbosity: u32, planning: bool) -> Level {
    match verbosity {
        0..=2 if planning => Level::ERROR,
        0..=2 => Level::INFO,
        _ => Level::DEBUG,
    }
}

pub(super) fn init(binary: &str, format: Format, level: Level) {
    // This fails only if a subscriber is already installed.
    let _ = tracing::subscriber::set_global_default(subscriber(binary, format, level, std::io::stderr));
    // The message of a panic can quote the data that caused it, and that may be a secret.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(location = panic.location().map(ToString::to_string), "panicked; please report this");
    }));
}

/// Logs from libraries are dropped at every level, because kube logs whole reply bodies, including those of
/// Secrets. Library errors still appear in our own log lines.
fn subscriber<W>(
    binary: &str,
    format: Format,
    level: Level,
    writer: W,
) -> impl Subscriber + Send + Sync + use<W>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let ours = Targets::new().with_target("keelson_", level).with_target(binary.replace('-', "_"), level);
    let lines = fmt::layer().with_writer(writer).with_target(false);
    let lines = match format {
        Format::Text => lines.map_event_format(WithExtraFields).boxed(),
        Format::Json => {
            lines.json().flatten_event(true).with_span_list(false).map_event_format(WithExtraFields).boxed()
        }
    };
    registry().with(lines).with(ours)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::Arc;

    use k8s_openapi::api::core::v1::Secret;
    use kube::client::Body;
    use kube::{Api, Client};
    use parking_lot::Mutex;

    use super::*;

    #[derive(Clone, Default)]
    struct Captured(Arc<Mutex<Vec<u8>>>);

    impl Write for Captured {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_reply_that_does_not_parse_stays_out_of_the_log() {
        let log = Captured::default();
        let writer = log.clone();
        let _guard =
            tracing::subscriber::set_default(subscriber("test", Format::Json, Level::TRACE, move || {
                writer.clone()
            }));
        let server = tower::service_fn(|_| async {
            Ok::<_, tower::BoxError>(http::Response::new(Body::from(br#"{"data": {"key": "s3cr3t"#.to_vec())))
        });
        let error =
            Api::<Secret>::default_namespaced(Client::new(server, "default")).get("a").await.unwrap_err();
        tracing::error!(error = crate::describe(&error), "ours");

        let line: serde_json::Value = serde_json::from_slice(&log.0.lock()).unwrap();
        assert_eq!(line["message"], "ours");
        assert!(!line.to_string().contains("s3cr3t"), "{line}");
    }
}
