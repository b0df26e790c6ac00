//! Log fields whose names are known only at run time. `tracing` itself needs static names.

use std::fmt;

use serde_json::{Map, Value};
use tracing::{Event, Span, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

struct ExtraFields(Map<String, Value>);

/// Adds fields to every later log line of the current pass. They never replace a line's own fields.
pub fn add_log_fields(fields: Map<String, Value>) {
    Span::current().with_subscriber(|(id, dispatch)| {
        if let Some(span) = dispatch.downcast_ref::<Registry>().and_then(|registry| registry.span(id)) {
            span.extensions_mut().replace(ExtraFields(fields));
        }
    });
}

/// Formats a line with `F`, and appends the extra fields of the enclosing span.
pub(super) struct WithExtraFields<F>(pub F);

impl<S, N, F> FormatEvent<S, N> for WithExtraFields<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut spans = context.event_scope().into_iter().flatten();
        let Some(mut fields) = spans.find_map(|span| Some(span.extensions().get::<ExtraFields>()?.0.clone()))
        else {
            return self.0.format_event(context, writer, event);
        };
        let mut line = String::new();
        self.0.format_event(context, Writer::new(&mut line), event)?;
        if let Ok(own) = serde_json::from_str::<Map<String, Value>>(&line) {
            fields.extend(own);
            return writeln!(writer, "{}", Value::Object(fields));
        }
        writer.write_str(line.trim_end())?;
        fields.iter().try_for_each(|(name, value)| write!(writer, " {}={value}", name.escape_debug()))?;
        writeln!(writer)
    }
}
