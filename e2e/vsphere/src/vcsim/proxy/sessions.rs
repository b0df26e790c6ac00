//! Accounts and their sessions. vcsim has one fixed account, and its REST login takes any password.

use anyhow::Result;
use serde_json::Value;

use super::Proxy;
use crate::vcsim::call::Call;
use crate::vcsim::fault::MethodFault;
use crate::vcsim::wire::{PASSWORD, Reply, Request, USERNAME, VIM};
use crate::vcsim::xml::Xml;

/// An open session of a client.
#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    /// Its cookie or header value.
    pub id: String,
    /// Who logged in.
    pub username: String,
    /// Whether it is a SOAP session, as opposed to a REST one.
    pub is_soap: bool,
}

impl Proxy {
    pub(super) async fn log_in(&self, call: &Call, request: Request) -> Result<Reply> {
        let is_valid =
            |(username, password): &(String, String)| self.state().passwords.get(username) == Some(password);
        let Some((username, _)) = call.credentials().filter(is_valid) else {
            let message = "Cannot complete login due to an incorrect user name or password.";
            let refusal = MethodFault::new("InvalidLogin", message);
            return Ok(if call.is_soap() { Reply::fault(&refusal) } else { Reply::rest_unauthenticated() });
        };
        let mut id = None;
        let reply = if call.is_soap() {
            let login =
                Xml::call("Login", &call.this()).leaf("userName", USERNAME).leaf("password", PASSWORD);
            self.wire.send(request.calling(&login)).await?.edit(VIM, |session| {
                id = Some(session.text("returnval/key").to_owned());
                session.set_text("returnval/userName", &username);
            })?
        } else {
            let reply = self.wire.send(request).await?;
            id = serde_json::from_slice::<Value>(&reply.body)?["value"].as_str().map(str::to_owned);
            reply
        };
        self.state().sessions.extend(id.map(|id| Session { id, username, is_soap: call.is_soap() }));
        Ok(reply)
    }

    pub(super) async fn log_out(&self, call: &Call, request: Request) -> Result<Reply> {
        self.state().sessions.retain(|session| session.id != call.session());
        self.wire.send(request).await
    }

    pub async fn terminate_sessions(&self) -> Result<()> {
        let sessions = std::mem::take(&mut self.state().sessions);
        for session in sessions {
            if session.is_soap {
                let call = Xml::call("TerminateSession", &self.admin.service("sessionManager")?);
                self.admin.invoke(&call.leaf("sessionId", session.id)).await?;
            } else {
                self.admin.end_rest_session(&session.id).await?;
            }
        }
        Ok(())
    }
}
