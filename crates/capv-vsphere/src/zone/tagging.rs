//! v1beta1's `autoConfigure`: makes the tag of a region or a zone, and attaches it. Nothing is ever removed.

use keelson_core::cloud::CloudAttempt;
use keelson_core::{Change, Error, Result};

use super::checks::{Finding, REGION, Survey, ZONE};
use super::{Pass, note};
use crate::api::{DomainTag, VSphereFailureDomain, v1beta1};
use crate::vcenter::{self, Session};

const REASON: &str = "the failure domain has autoConfigure";

pub async fn configure(pass: &mut Pass, session: &Session, domain: &VSphereFailureDomain) -> Result<()> {
    for (field, tag, check) in [("region", &domain.spec.region, REGION), ("zone", &domain.spec.zone, ZONE)] {
        if v1beta1::remainder(&domain.metadata, &format!("/spec/{field}/autoConfigure")) != true {
            continue;
        }
        let survey = Survey::start(session, &domain.spec).await.map_err(|finding| note(pass, finding))?;
        match attach(pass, session, &survey, tag).await {
            Err(Error::Failed(failure)) => return Err(note(pass, Finding { check, failure }).into()),
            attached => attached?,
        }
    }
    Ok(())
}

/// vCenter refuses a second category or tag of one name, so a lost reply leaves no duplicate.
async fn attach(pass: &mut Pass, session: &Session, survey: &Survey<'_>, tag: &DomainTag) -> Result<()> {
    let (name, title) = (&tag.tag_category, format!("{}/{}", tag.tag_category, tag.name));
    let step = format!("set up the tag {title}");
    let bearers = survey.bearers(tag, &step).await?;
    let kind = bearers.first().map_or("", |bearer| &bearer.kind);

    let category_id = match session.category(name).await.attempt(&step)? {
        Some(category) if category.takes(kind) => category.id,
        Some(category) => {
            let change = Change::update("tag category", format!("{name}: let it take a {kind}"), REASON);
            pass.change(change, async |permit| session.extend_category(permit, &category, kind).await)
                .await?
                .attempt(&step)?;
            category.id
        }
        None => {
            let change = Change::create("tag category", name, REASON);
            pass.change(change, async |permit| session.create_category(permit, name, kind).await)
                .await?
                .attempt(&step)?
        }
    };
    let id = match session.tag_id(name, &tag.name).await {
        Err(vcenter::Error::NotFound { .. }) => {
            let change = Change::create("tag", &title, REASON);
            pass.change(change, async |permit| session.create_tag(permit, &category_id, &tag.name).await)
                .await?
        }
        found => found,
    };
    let ids = [id.attempt(&step)?];
    for bearer in &bearers {
        if !session.attached_tags(bearer).await.attempt(&step)?.contains(&ids[0]) {
            let change = Change::update("tag", format!("{title}: attach it to {bearer}"), REASON);
            let attached =
                pass.change(change, async |permit| session.attach_tags(permit, bearer, &ids).await).await?;
            // The id may be that of a tag which has been deleted since.
            attached.inspect_err(|_| session.forget_inventory()).attempt(&step)?;
        }
    }
    Ok(())
}
