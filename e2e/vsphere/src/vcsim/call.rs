//! What the proxy records of a call.

use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use http::request::Parts;
use serde_json::Value;

use super::wire::{REST_SESSION_HEADER, REST_SESSION_PATH, soap_session};
use super::xml::{Ref, Xml};

macro_rules! methods {
    (soap { $($soap:ident = $name:literal,)* } rest { $($rest:ident = $route:literal,)* }) => {
        /// What a call asks for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method {
            $(#[doc = concat!("`", $name, "`.")] $soap,)*
            $(#[doc = concat!("`", $route, "`.")] $rest,)*
            /// Anything else; see [`Call::name`].
            Other,
        }

        const SOAP_METHODS: &[(&str, Method)] = &[$(($name, Method::$soap),)*];
        const REST_ROUTES: &[(&str, Method)] = &[$(($route, Method::$rest),)*];
    };
}

methods! {
    soap {
        RetrieveServiceContent = "RetrieveServiceContent",
        Login = "Login",
        Logout = "Logout",
        FindByUuid = "FindByUuid",
        FindByInventoryPath = "FindByInventoryPath",
        CreateContainerView = "CreateContainerView",
        CreateListView = "CreateListView",
        ModifyListView = "ModifyListView",
        DestroyView = "DestroyView",
        RetrieveProperties = "RetrieveProperties",
        RetrievePropertiesEx = "RetrievePropertiesEx",
        CreatePropertyCollector = "CreatePropertyCollector",
        DestroyPropertyCollector = "DestroyPropertyCollector",
        CreateFilter = "CreateFilter",
        DestroyPropertyFilter = "DestroyPropertyFilter",
        WaitForUpdatesEx = "WaitForUpdatesEx",
        CancelWaitForUpdates = "CancelWaitForUpdates",
        CloneVm = "CloneVM_Task",
        ReconfigVm = "ReconfigVM_Task",
        UpgradeVm = "UpgradeVM_Task",
        PowerOnVm = "PowerOnVM_Task",
        PowerOffVm = "PowerOffVM_Task",
        ShutdownGuest = "ShutdownGuest",
        Destroy = "Destroy_Task",
        ReconfigureComputeResource = "ReconfigureComputeResource_Task",
        GenerateKey = "GenerateKey",
        HasPrivilegeOnEntity = "HasPrivilegeOnEntity",
        PbmQueryProfile = "PbmQueryProfile",
        PbmRetrieveContent = "PbmRetrieveContent",
        PbmCheckRequirements = "PbmCheckRequirements",
        PbmQueryAssociatedProfiles = "PbmQueryAssociatedProfiles",
    }
    rest {
        RestLogin = "POST /rest/com/vmware/cis/session",
        RestLogout = "DELETE /rest/com/vmware/cis/session",
        ListAttachedTags = "POST /rest/com/vmware/cis/tagging/tag-association?~action=list-attached-tags",
        AttachTags = "POST /rest/com/vmware/cis/tagging/tag-association?~action=attach-multiple-tags-to-object",
        AttachTag = "POST /rest/com/vmware/cis/tagging/tag-association/*?~action=attach",
        ListModules = "GET /rest/vcenter/cluster/modules",
        CreateModule = "POST /rest/vcenter/cluster/modules",
        DeleteModule = "DELETE /rest/vcenter/cluster/modules/*",
        ListModuleMembers = "GET /rest/vcenter/cluster/modules/vm/*/members",
        AddModuleMembers = "POST /rest/vcenter/cluster/modules/vm/*/members?action=add",
        RemoveModuleMembers = "POST /rest/vcenter/cluster/modules/vm/*/members?action=remove",
    }
}

/// One call that reached the proxy.
#[derive(Clone, Debug)]
pub struct Call {
    /// What it asks for.
    pub method: Method,
    /// The SOAP method, or else the verb, path and query.
    pub name: String,
    /// The element of a SOAP call, whose children are its arguments. Empty for REST.
    pub xml: Xml,
    /// The body of a REST call. Null for SOAP.
    pub json: Value,
    /// Its HTTP headers.
    pub headers: HeaderMap,
    /// When it arrived.
    pub at: Instant,
    /// The status of the reply, once one has been sent.
    pub status: Option<u16>,
    /// Whether an injected fault hit it.
    pub faulted: bool,
}

impl Call {
    pub(super) fn new(head: &Parts, body: &[u8]) -> Self {
        let xml = Xml::from_envelope(body).unwrap_or_default();
        let (name, method) = if xml.name.is_empty() {
            let name = format!("{} {}", head.method, head.uri).replace("%7E", "~");
            let method = REST_ROUTES.iter().find(|(route, _)| matches_route(&name, route));
            (name, method)
        } else {
            (xml.name.clone(), SOAP_METHODS.iter().find(|(name, _)| *name == xml.name))
        };
        Self {
            method: method.map_or(Method::Other, |(_, method)| *method),
            name,
            xml,
            json: serde_json::from_slice(body).unwrap_or_default(),
            headers: head.headers.clone(),
            at: Instant::now(),
            status: None,
            faulted: false,
        }
    }

    /// Whether it is a SOAP call.
    pub fn is_soap(&self) -> bool {
        !self.xml.name.is_empty()
    }

    /// Whether it is a mutating call, with an effect that outlasts its session. An unknown SOAP method counts
    /// as mutating.
    pub fn is_mutating(&self) -> bool {
        const READS: [&str; 8] = [
            "Retrieve",
            "ContinueRetrieve",
            "CancelRetrieve",
            "Find",
            "Query",
            "Pbm",
            "CurrentTime",
            "SessionIsActive",
        ];
        match self.method {
            Method::ShutdownGuest | Method::GenerateKey => true,
            Method::Other if self.is_soap() => !READS.iter().any(|read| self.name.starts_with(read)),
            _ if self.is_soap() => self.is_task(),
            _ => !["GET ", REST_SESSION_PATH, "action=list", "action=get"]
                .iter()
                .any(|read| self.name.contains(read)),
        }
    }

    /// The object that a SOAP method is called on.
    pub fn this(&self) -> Ref {
        self.xml.reference("_this").unwrap_or_default()
    }

    /// Whether `text` occurs in its name, the text of its XML, or its JSON.
    pub fn contains(&self, text: &str) -> bool {
        self.name.contains(text)
            || self.xml.contains(text)
            || (!self.json.is_null() && self.json.to_string().contains(text))
    }

    /// The value of a header. It is empty if the header is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The session ID in the call's cookie or header. It is empty if there is none.
    pub fn session(&self) -> &str {
        if self.is_soap() { soap_session(self.header("cookie")) } else { self.header(REST_SESSION_HEADER) }
    }

    /// The user name and the password of a login of either kind.
    pub fn credentials(&self) -> Option<(String, String)> {
        if self.method == Method::Login {
            return Some((self.xml.text("userName").to_owned(), self.xml.text("password").to_owned()));
        }
        let pair = BASE64_STANDARD.decode(self.header("authorization").strip_prefix("Basic ")?).ok()?;
        let (username, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
        Some((username.to_owned(), password.to_owned()))
    }

    pub(super) fn is_task(&self) -> bool {
        self.xml.name.ends_with("_Task")
    }
}

/// Whether a call's name matches a route, in which `*` stands for one path segment.
fn matches_route(name: &str, route: &str) -> bool {
    let Some((before, after)) = route.split_once('*') else { return name == route };
    name.strip_prefix(before)
        .and_then(|rest| rest.strip_suffix(after))
        .is_some_and(|id| !id.contains(['/', '?']))
}
