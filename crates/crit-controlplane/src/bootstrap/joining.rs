//! Provides the bootstrap token that workers join with. A Machine's token is renewed until the Machine joins.
//! A MachinePool's token is replaced periodically.
//!
//! A token that the user put in the spec is passed on and never changed. The Go controller also wrote its
//! tokens into the spec. Those are recognised once, and then marked with an annotation.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use keelson_capi_types::Cluster;
use keelson_core::{Failure, Outcome, Result};
use kube::ResourceExt;

use super::token::{self, Registered, Token, Tokens};
use super::{BootstrapReconciler, Pass, data};
use crate::crit::Document;

/// The ID of the latest token. The ID is saved before the token is created, so that a retry finds that token
/// and does not create a second one.
const TOKEN_ID: &str = "keelson/bootstrap-token-id";
/// The ID of a token in the spec that the Go controller generated.
const INHERITED_TOKEN_ID: &str = "keelson/inherited-token-id";

impl BootstrapReconciler {
    /// Puts a valid token into the document, unless the document has the user's own token. `stored` is a
    /// MachinePool's existing data Secret.
    pub(super) async fn provide_token(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        document: &mut Document,
        stored: Option<&Secret>,
    ) -> Result<Outcome> {
        let stated = token_in(document);
        if let Some(stated) = stated.as_ref().filter(|_| stored.is_some_and(data::is_inherited)) {
            // The Go controller let a pool's token expire. A token that no longer exists is useless, so
            // replacing it is safe whoever created it.
            let registered = self.tokens(pass, cluster).await?.get(&stated.id).await?;
            if registered.is_none_or(|registered| registered.was_made_by_go()) {
                mark(pass, INHERITED_TOKEN_ID, &stated.id).await?;
            }
        }
        let is_inherited = stated.is_some_and(|stated| is_marked(pass, INHERITED_TOKEN_ID, &stated));
        if document.bootstrap_token().is_some() && !is_inherited {
            return Ok(Outcome::Done);
        }
        let tokens = self.tokens(pass, cluster).await?;
        let in_use = stored.and_then(data::document_in).as_ref().and_then(token_in);
        let (token, renew_in) = latest_or_new(pass, &tokens, in_use.as_ref()).await?;
        document.set_bootstrap_token(&token.expose());
        Ok(requeue_for_token(renew_in))
    }

    /// Renews the token in a Machine's data, and registers it again if it has expired and been removed.
    pub(super) async fn renew_token_until_joined(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        stored: &Secret,
    ) -> Result<Outcome> {
        let stated = Document::parse(&pass.object().spec.config).ok();
        let delivered = data::document_in(stored);
        let Some(token) = delivered.as_ref().or(stated.as_ref()).and_then(token_in) else {
            return Ok(Outcome::Done);
        };
        let is_ours = is_marked(pass, TOKEN_ID, &token);
        if !is_ours && !data::is_inherited(stored) {
            return Ok(Outcome::Done);
        }
        let tokens = self.tokens(pass, cluster).await?;
        let unusable = |why: &str| {
            Failure::new(
                "keep the bootstrap token alive",
                format!("{why}; delete the Machine if it cannot join"),
            )
        };
        let renew_in = match tokens.get(&token.id).await? {
            Some(registered) if registered.token().as_ref() != Some(&token) => {
                return Err(unusable("the workload cluster has another token with its ID").into());
            }
            Some(registered) if is_ours || registered.was_made_by_go() => {
                mark(pass, TOKEN_ID, &token.id).await?;
                tokens.renew(pass, &registered).await?
            }
            Some(_) => return Ok(Outcome::Done),
            None if is_ours => tokens.create(pass, &token).await?,
            // Do not create it again. It may be a user's token that was revoked on purpose.
            None => return Err(unusable("it is not in the workload cluster").into()),
        };
        Ok(requeue_for_token(renew_in))
    }

    async fn tokens(&self, pass: &Pass, cluster: &Cluster) -> Result<Tokens, Failure> {
        Ok(Tokens::new(&self.workload(pass, cluster).await?, self.token_ttl))
    }
}

/// Returns a token that exists in the workload cluster, and the time until it needs attention.
///
/// The token `in_use` is replaced halfway through its lifetime and is not renewed. Hosts that are still
/// booting can use it for the remaining half.
async fn latest_or_new(
    pass: &mut Pass,
    tokens: &Tokens,
    in_use: Option<&Token>,
) -> Result<(Token, Duration)> {
    if let Some(id) = pass.object().annotations().get(TOKEN_ID).filter(|id| token::is_id(id)).cloned() {
        let is_in_use = in_use.is_some_and(|token| token.id == id);
        let registered = tokens.get(&id).await?;
        let ours = registered.as_ref().filter(|registered| registered.was_made_for(pass));
        match ours.zip(ours.and_then(Registered::token)) {
            Some((registered, token)) if !is_in_use || tokens.renew_in(registered).is_some() => {
                return Ok((token, tokens.renew(pass, registered).await?));
            }
            None if registered.is_none() && !is_in_use => return create(pass, tokens, &id).await,
            _ => {}
        }
    }
    let id = Token::new_id()?;
    mark(pass, TOKEN_ID, &id).await?;
    create(pass, tokens, &id).await
}

async fn create(pass: &mut Pass, tokens: &Tokens, id: &str) -> Result<(Token, Duration)> {
    let token = Token::with_id(id)?;
    let renew_in = tokens.create(pass, &token).await?;
    Ok((token, renew_in))
}

fn token_in(document: &Document) -> Option<Token> {
    Token::parse(document.bootstrap_token()?)
}

fn is_marked(pass: &Pass, annotation: &str, token: &Token) -> bool {
    pass.object().annotations().get(annotation) == Some(&token.id)
}

async fn mark(pass: &mut Pass, annotation: &str, id: &str) -> Result<()> {
    pass.save("note the ID of the bootstrap token", |config| {
        config.annotations_mut().insert(annotation.into(), id.into());
    })
    .await
}

fn requeue_for_token(renew_in: Duration) -> Outcome {
    Outcome::polling("a host may still join with the bootstrap token", renew_in)
}
