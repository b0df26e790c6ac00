//! Checks that a plane's next Machine could be made. It needs no Cluster, so it also covers a new plane.

use std::sync::Arc;

use keelson_capi_types::contract::{self, WatchFilter};
use keelson_capi_types::indexes::by_cluster;
use keelson_capi_types::references::CrdMetadata;
use keelson_capi_types::{ProviderRef, references};
use keelson_cloud::not_found;
use keelson_core::preview::PreviewRules;
use keelson_core::{Cache, Failure, LazyCache, Preflight, PreflightReport};
use kube::ResourceExt;
use serde_json::Value;

use super::claims::is_controlled;
use super::{Pass, desired, version};
use crate::api::CritControlPlane;
use crate::views::MachineDetail;

/// Makes `plan -f` take the machine templates of any infrastructure provider from the files.
pub struct InfrastructureTemplates;

impl PreviewRules for InfrastructureTemplates {
    fn reads(&self, group: &str, kind: &str) -> bool {
        group.starts_with("infrastructure.") && kind.ends_with("MachineTemplate")
    }
}

pub struct PlanePreflight {
    pub filter: WatchFilter,
    pub crds: LazyCache<CrdMetadata>,
    pub machines: Cache<MachineDetail>,
}

impl Preflight for PlanePreflight {
    type Object = CritControlPlane;

    async fn check(&self, pass: &mut Pass, report: &mut PreflightReport) -> Result<(), Failure> {
        let plane = Arc::clone(pass.object());
        if self.filter.excludes(&plane.metadata).is_some() {
            return Ok(());
        }
        let document = report.passed(desired::document(&plane.spec));
        if let Some(wanted) = report.passed(desired::version(&plane.spec)) {
            if let Some(document) = &document {
                report.passed(desired::ensure_same_version(document, &wanted));
            }
            let cluster = contract::cluster_name(&plane.metadata).unwrap_or_default();
            let machines = pass
                .list_indexed(&self.machines, by_cluster(), cluster, |meta, _| is_controlled(meta, &plane))?;
            report.passed(version::check(pass.status_mut(), &wanted, &machines));
        }
        match report.passed(desired::template(&plane.spec)) {
            Some(template) => self.check_template(pass, &template, report).await,
            None => Ok(()),
        }
    }
}

impl PlanePreflight {
    async fn check_template(
        &self,
        pass: &Pass,
        ProviderRef { api_group, kind, name }: &ProviderRef,
        report: &mut PreflightReport,
    ) -> Result<(), Failure> {
        let resource = references::resolve(pass, &self.crds, api_group, kind).await;
        let Some(resource) = report.passed(resource) else { return Ok(()) };
        match pass.fetch_dynamic(&resource, name).await? {
            Some(template) if template.data.pointer("/spec/template").is_some_and(Value::is_object) => {}
            Some(_) => report.problem(format!("{kind} {name} has no spec.template")),
            None => {
                let existing = pass.fetch_labelled_dynamic(&resource, "").await?;
                report.problem(not_found(kind, name, existing.iter().map(ResourceExt::name_any)));
            }
        }
        Ok(())
    }
}
