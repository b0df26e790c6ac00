//! Asks the API server whether the rights of the manifests are granted.

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::PostParams;
use kube::core::Request;
use serde_json::{Value, json};

use super::deployment::Deployment;
use super::manifests::Right;
use super::{Diagnosis, Finding, Installation};
use crate::{Attempt, Failure, Key};

const REVIEWS_AT_ONCE: usize = 10;
const REVIEW_OTHERS: Right = Right {
    group: "authorization.k8s.io",
    resource: "subjectaccessreviews",
    name: None,
    is_local: false,
    verb: "create",
};

impl Installation<'_> {
    pub(crate) async fn permissions(&self, diagnosis: &mut Diagnosis) {
        diagnosis.note("permissions", self.missing_permissions().await);
    }

    async fn missing_permissions(&self) -> Result<Vec<Finding>, Failure> {
        let mut rights = self.rbac.rights();
        // If Deployments cannot be listed, the check of this kubeconfig below reports that.
        let deployments = self.deployments().await.unwrap_or_default();
        let mut accounts: Vec<_> =
            deployments.iter().filter(|it| it.is_keelson()).map(Deployment::account).collect();
        if !self.allows(None, REVIEW_OTHERS).await? {
            accounts.clear();
        }

        let mut findings = Vec::new();
        if !accounts.is_empty() {
            // A provider can be installed as two Deployments. Each right is then needed by only one of their
            // accounts.
            let mut lacking = rights.clone();
            for account in &accounts {
                lacking = self.lacking(Some(account), &lacking).await?;
            }
            let names: Vec<_> = accounts.iter().map(Key::to_string).collect();
            let remedy = "Apply the roles and bindings of this release's manifests.";
            findings.extend(finding(&format!("ServiceAccount {}", names.join(", ")), &lacking, remedy));
        }

        rights.retain(|right| !right.is_local);
        let mut lacking = self.lacking(None, &rights).await?;
        let may_write = rights.iter().any(|right| right.verb == "patch" && !lacking.contains(right));
        // A read-only kubeconfig is meant for `doctor` and `plan`, so it needs only the reads. A kubeconfig
        // that can write is taken to be the controller's.
        lacking.retain(|right| right.is_read() || may_write && accounts.is_empty());
        findings.extend(finding("this kubeconfig", &lacking, "Grant that, or use another kubeconfig."));
        Ok(findings)
    }

    async fn lacking<'a>(
        &self,
        account: Option<&Key>,
        rights: &[Right<'a>],
    ) -> Result<Vec<Right<'a>>, Failure> {
        let reviews = stream::iter(rights).map(|right| self.allows(account, *right));
        let verdicts: Vec<bool> = reviews.buffered(REVIEWS_AT_ONCE).try_collect().await?;
        Ok(rights
            .iter()
            .zip(verdicts)
            .filter(|(_, is_allowed)| !is_allowed)
            .map(|(right, _)| *right)
            .collect())
    }

    /// Asks whether `account` has the right. Without an account, it asks about the caller.
    async fn allows(&self, account: Option<&Key>, right: Right<'_>) -> Result<bool, Failure> {
        const ATTEMPT: &str = "ask what is allowed";
        let Right { group, resource, name, is_local, verb } = right;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let namespace = account.filter(|_| is_local).map_or(self.namespace, |account| &account.namespace);
        let mut spec = json!({"resourceAttributes": {
            "group": group, "resource": resource, "subresource": subresource, "name": name,
            "namespace": namespace, "verb": verb,
        }});
        if let Some(Key { namespace, name }) = account {
            spec["user"] = json!(format!("system:serviceaccount:{namespace}:{name}"));
            let of_namespace = format!("system:serviceaccounts:{namespace}");
            spec["groups"] = json!(["system:authenticated", "system:serviceaccounts", of_namespace]);
        }
        let whose = if account.is_some() { "" } else { "self" };
        let request = Request::new(format!("/apis/authorization.k8s.io/v1/{whose}subjectaccessreviews"))
            .create(&PostParams::default(), json!({"spec": spec}).to_string().into())
            .attempt(ATTEMPT)?;
        Ok(self.client.request::<Value>(request).await.attempt(ATTEMPT)?["status"]["allowed"] == true)
    }
}

fn finding(subject: &str, lacking: &[Right<'_>], remedy: &str) -> Option<Finding> {
    let by_resource = lacking.chunk_by(|a, b| (a.group, a.resource) == (b.group, b.resource));
    let phrases = by_resource.filter_map(|rights| {
        let mut verbs: Vec<_> = rights.iter().map(|right| right.verb).collect();
        verbs.sort_unstable();
        verbs.dedup();
        let Right { group, resource, .. } = rights.first()?;
        let group = if group.is_empty() { String::new() } else { format!(" ({group})") };
        Some(format!("{} {resource}{group}", verbs.join(", ")))
    });
    let phrases = phrases.reduce(|all, phrase| format!("{all}; {phrase}"))?;
    Some(Finding::new("permissions", subject, format!("it may not {phrases}"), remedy))
}
