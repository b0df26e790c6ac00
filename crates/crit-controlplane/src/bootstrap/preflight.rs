//! Checks that the CritConfigs of a template could be turned into bootstrap data.

use keelson_capi_types::WithoutStatus;
use keelson_capi_types::contract::WatchFilter;
use keelson_core::{Attempt, Failure, Pass, Preflight, PreflightReport};

use crate::api::CritConfigTemplate;
use crate::crit::Document;

pub struct TemplatePreflight(pub WatchFilter);

impl Preflight for TemplatePreflight {
    type Object = WithoutStatus<CritConfigTemplate>;

    async fn check(
        &self,
        pass: &mut Pass<Self::Object>,
        report: &mut PreflightReport,
    ) -> Result<(), Failure> {
        let template = pass.object();
        // A file that replaces a broken template must not fail because of that template.
        if self.0.excludes(&template.metadata).is_some() || pass.is_outside_files() {
            return Ok(());
        }
        match &template.spec.template.spec {
            Some(spec) => {
                report.passed(Document::parse(&spec.config).attempt("read spec.template.spec.config"));
            }
            None => report.problem("it has no spec.template.spec"),
        }
        Ok(())
    }
}
