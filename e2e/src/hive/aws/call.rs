//! A request to EC2 or STS, and the faults that can hit it.

use std::collections::BTreeMap;

use crate::harness::fault::{self, Target};

/// All that the controller's IAM policy allows.
pub(super) const ACTIONS: [&str; 5] = [
    "DescribeAvailabilityZones",
    "DescribeSubnets",
    "DescribeRouteTables",
    "DescribeSecurityGroups",
    "AssumeRole",
];

/// The calls that a fault hits. `to` takes an action, and `containing` a parameter's whole value.
pub type Calls = fault::Calls<Call>;

/// One request of the controller.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// Such as `DescribeSubnets`.
    pub action: String,
    /// The ID of the key that signed it.
    pub key: String,
    /// The region that it was signed for.
    pub region: String,
    /// The session token, or nothing.
    pub session_token: String,
    /// Its form fields.
    pub parameters: BTreeMap<String, String>,
}

/// What the client sees in place of the true reply.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// The IAM policy does not allow the action.
    Denied,
    /// Too many requests.
    Throttled,
    /// An internal error.
    Broken,
    /// Success, with an empty list.
    Empty,
    /// Silence until the fault is cleared.
    Hang,
}

impl Call {
    pub(super) fn parse(authorization: &str, session_token: &str, form: &str) -> Self {
        let scope = authorization.split_once("Credential=").map_or("", |(_, scope)| scope);
        let part = |index| scope.split('/').nth(index).unwrap_or_default().to_owned();
        let mut parameters: BTreeMap<_, _> =
            url::form_urlencoded::parse(form.as_bytes()).into_owned().collect();
        Self {
            action: parameters.remove("Action").unwrap_or_default(),
            key: part(0),
            region: part(2),
            session_token: session_token.to_owned(),
            parameters,
        }
    }

    /// A form field, or nothing.
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    /// The values of a filter; none if the request has no such filter.
    pub fn filter(&self, name: &str) -> Vec<&str> {
        let named = self.parameters.iter().filter(|(_, value)| *value == name);
        let prefixes: Vec<_> =
            named.filter_map(|(key, _)| Some(format!("{}.Value.", key.strip_suffix(".Name")?))).collect();
        let values = self.parameters.iter().filter(|(key, _)| prefixes.iter().any(|at| key.starts_with(at)));
        values.map(|(_, value)| value.as_str()).collect()
    }
}

impl Target for Call {
    type Operation = &'static str;
    type Outcome = Outcome;

    fn operation(&self) -> &'static str {
        ACTIONS.into_iter().find(|action| *action == self.action).unwrap_or_default()
    }

    fn mentions(&self, text: &str) -> bool {
        self.parameters.values().any(|value| value == text)
    }
}
