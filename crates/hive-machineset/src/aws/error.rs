//! Errors from AWS. Their messages are the same on every retry, and contain no secret.

use aws_sdk_ec2::error::{ErrorMetadata, ProvideErrorMetadata, SdkError};
use keelson_cloud::{excerpt, redact};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not the name of a region")]
    Region(String),
    #[error("EC2 answered {code}{}", explain(code, message))]
    Refused { code: String, message: String },
    #[error(
        "STS answered {code} when the role was assumed; check its ARN, its trust policy and the external ID"
    )]
    RoleRefused { code: String },
    #[error("AWS did not answer in time (--aws-timeout)")]
    Timeout,
    #[error("no answer from AWS: {0}")]
    Unreachable(String),
    #[error("EC2 listed no availability zone")]
    NoZones,
    #[error("EC2's answer has more than {0} pages")]
    TooManyPages(usize),
}

impl Error {
    /// Whether the credentials are valid but lack the permission for the call.
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Refused { code, .. } if is_denial(code))
    }

    pub fn is_unknown_image(&self) -> bool {
        matches!(self, Self::Refused { code, .. } if code.starts_with("InvalidAMIID"))
    }

    pub fn is_unknown_subnet(&self) -> bool {
        matches!(self, Self::Refused { code, .. } if code.starts_with("InvalidSubnet"))
    }
}

fn is_denial(code: &str) -> bool {
    code == "UnauthorizedOperation" || code.starts_with("AccessDenied")
}

fn explain(code: &str, message: &str) -> String {
    match code {
        "AuthFailure" | "InvalidClientTokenId" | "SignatureDoesNotMatch" => {
            "; check the AWS credentials".into()
        }
        _ if is_denial(code) => "; the IAM policy must allow this look-up".into(),
        _ if message.is_empty() => String::new(),
        _ => format!(": {message}"),
    }
}

impl<E: ProvideErrorMetadata + std::error::Error + 'static> From<SdkError<E>> for Error {
    fn from(error: SdkError<E>) -> Self {
        if let SdkError::ServiceError(refusal) = &error {
            let status = format!("HTTP {}", refusal.raw().status().as_u16());
            let code = excerpt(error.code().unwrap_or(&status), 80);
            // Only messages about the input are shown. Others contain times, session names, or the signed
            // request with its token.
            let is_about_input = code.starts_with("InvalidSubnet") || code.starts_with("InvalidParameter");
            let message = redact(error.message().filter(|_| is_about_input).unwrap_or_default(), &[]);
            return Self::Refused { code, message };
        }
        if matches!(error, SdkError::TimeoutError(_)) {
            return Self::Timeout;
        }
        let first: &(dyn std::error::Error + 'static) = &error;
        let root = std::iter::successors(Some(first), |link| link.source()).last().unwrap_or(first);
        match root.downcast_ref::<ErrorMetadata>() {
            Some(refusal) => {
                Self::RoleRefused { code: excerpt(refusal.code().unwrap_or("with an error"), 80) }
            }
            None => Self::Unreachable(redact(&root.to_string(), &[])),
        }
    }
}
