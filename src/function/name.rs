//! Function names.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Invalid;
use crate::wire::check_name_part;

const MAX_NAME_BYTES: usize = 200;

/// As text: `tenant/namespace/name`, or `name` alone for `public/default`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct FunctionName {
    pub tenant: String,
    pub namespace: String,
    pub name: String,
}

impl FunctionName {
    pub fn new(tenant: Option<&str>, namespace: Option<&str>, name: &str) -> Result<Self, Invalid> {
        let (tenant, namespace) = (tenant.unwrap_or("public"), namespace.unwrap_or("default"));
        check_name_part(tenant)?;
        check_name_part(namespace)?;
        if check_name_part(name).is_err() || name.len() > MAX_NAME_BYTES || name.trim_matches('.').is_empty() {
            let shown: String = name.chars().take(MAX_NAME_BYTES).collect();
            return Err(Invalid(format!(
                "{shown:?} cannot name a function: use up to {MAX_NAME_BYTES} letters, digits and - _ = : ."
            )));
        }
        Ok(Self { tenant: tenant.into(), namespace: namespace.into(), name: name.into() })
    }

    /// The shortest spelling that parses back to this name.
    pub fn short(&self) -> String {
        if self.tenant == "public" && self.namespace == "default" { self.name.clone() } else { self.to_string() }
    }
}

impl fmt::Display for FunctionName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{}/{}/{}", self.tenant, self.namespace, self.name))
    }
}

impl FromStr for FunctionName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [name] => Self::new(None, None, name),
            [tenant, namespace, name] => Self::new(Some(tenant), Some(namespace), name),
            _ => Err(Invalid(format!("{text:?} cannot name a function: write name or tenant/namespace/name"))),
        }
    }
}

impl TryFrom<String> for FunctionName {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<FunctionName> for String {
    fn from(name: FunctionName) -> Self {
        name.to_string()
    }
}
