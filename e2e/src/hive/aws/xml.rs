//! Just enough of EC2's XML to read an ID from a reply, and to rewrite its list.

use anyhow::{Context, Result};
use quick_xml::Reader;
use quick_xml::events::Event;

/// The text of the first element of this name.
pub(super) fn text<'a>(xml: &'a str, name: &str) -> Result<&'a str> {
    let rest = xml.split_once(&format!("<{name}>")).map(|(_, rest)| rest);
    Ok(rest.and_then(|rest| rest.split_once('<')).with_context(|| format!("no {name} in {xml}"))?.0)
}

/// The `item` elements of the list that a Describe call returns, each as it was written.
pub(super) fn items(xml: &str) -> Result<Vec<String>> {
    let (mut reader, mut items) = (Reader::from_str(xml), Vec::new());
    loop {
        let start = usize::try_from(reader.buffer_position())?;
        match reader.read_event()? {
            Event::Start(element) if element.local_name().as_ref() == "item" => {
                reader.read_to_end(element.name())?;
                items.push(xml[start..usize::try_from(reader.buffer_position())?].to_owned());
            }
            Event::Eof => return Ok(items),
            _ => {}
        }
    }
}

pub(super) fn listing(action: &str, items: &[String], next_token: Option<usize>) -> String {
    let list = match action {
        "DescribeAvailabilityZones" => "availabilityZoneInfo",
        "DescribeSubnets" => "subnetSet",
        "DescribeRouteTables" => "routeTableSet",
        _ => "securityGroupInfo",
    };
    let next = next_token.map(|token| format!("<nextToken>{token}</nextToken>")).unwrap_or_default();
    format!(
        r#"<{action}Response xmlns="http://ec2.amazonaws.com/doc/2016-11-15/"><{list}>{}</{list}>{next}</{action}Response>"#,
        items.concat()
    )
}

/// STS and EC2 wrap an error differently.
pub(super) fn error(action: &str, code: &str, request_id: &str) -> String {
    let error = format!("<Error><Code>{code}</Code><Message>The request was not served.</Message></Error>");
    if action == "AssumeRole" {
        format!("<ErrorResponse>{error}<RequestId>{request_id}</RequestId></ErrorResponse>")
    } else {
        format!("<Response><Errors>{error}</Errors><RequestID>{request_id}</RequestID></Response>")
    }
}
