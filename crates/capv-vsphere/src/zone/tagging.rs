//! Implements v1beta1's `autoConfigure`: creates the tag of a region or a zone, and attaches it. It never
//! removes anything.

use keelson_core::cloud::CloudAttempt;
use keelson_core::{Change, Error, Result};

use super::checks::{FailedCheck, REGION, ZONE, ZoneChecker};
use super::{Pass, report_failed_check};
use crate::api::{DomainTag, VSphereFailureDomain, v1beta1};
use crate::vcenter::{self, Session};

const REASON: &str = "the failure domain has autoConfigure";

pub async fn configure(pass: &mut Pass, session: &Session, domain: &VSphereFailureDomain) -> Result<()> {
    for (field, tag, check) in [("region", &domain.spec.region, REGION), ("zone", &domain.spec.zone, ZONE)] {
        if v1beta1::saved_field(&domain.metadata, &format!("/spec/{field}/autoConfigure")) != true {
            continue;
        }
        let checker = ZoneChecker::start(session, &domain.spec)
            .await
            .map_err(|failed| report_failed_check(pass, failed))?;
        match attach(pass, session, &checker, tag).await {
            Err(Error::Failed(failure)) => {
                return Err(report_failed_check(pass, FailedCheck { check, failure }).into());
            }
            attached => attached?,
        }
    }
    Ok(())
}

/// vCenter refuses a second category or tag with the same name, so a retry after a lost reply creates no
/// duplicate.
async fn attach(
    pass: &mut Pass,
    session: &Session,
    checker: &ZoneChecker<'_>,
    tag: &DomainTag,
) -> Result<()> {
    let (name, title) = (&tag.tag_category, format!("{}/{}", tag.tag_category, tag.name));
    let attempt = format!("set up the tag {title}");
    let tagged_objects = checker.tagged_objects(tag, &attempt).await?;
    let kind = tagged_objects.first().map_or("", |object| &object.kind);

    let category_id = match session.category(name).await.attempt(&attempt)? {
        Some(category) if category.takes(kind) => category.id,
        Some(category) => {
            let change = Change::update("tag category", format!("{name}: let it take a {kind}"), REASON)
                .named(name)
                .with_id(&category.id);
            pass.change(change, async |permit| session.extend_category(permit, &category, kind).await)
                .await?
                .attempt(&attempt)?;
            category.id
        }
        None => {
            let change = Change::create("tag category", name, REASON).named(name);
            pass.change(change, async |permit| session.create_category(permit, name, kind).await)
                .await?
                .attempt(&attempt)?
        }
    };
    let id = match session.tag_id(name, &tag.name).await {
        Err(vcenter::Error::NotFound { .. }) => {
            let change = Change::create("tag", &title, REASON).named(&title);
            pass.change(change, async |permit| session.create_tag(permit, &category_id, &tag.name).await)
                .await?
        }
        found => found,
    };
    let ids = [id.attempt(&attempt)?];
    for object in &tagged_objects {
        if !session.attached_tags(object).await.attempt(&attempt)?.contains(&ids[0]) {
            let change =
                Change::update("tag", format!("{title}: attach it to {object}"), REASON).named(&title);
            let attached =
                pass.change(change, async |permit| session.attach_tags(permit, object, &ids).await).await?;
            // The cached ID may be that of a tag that has since been deleted.
            attached.inspect_err(|_| session.forget_inventory()).attempt(&attempt)?;
        }
    }
    Ok(())
}
