//! Functions, their status and their state.

use crate::defaults::Precedence;
pub use crate::function::*;

area! {
    /// Functions, their status and their state.
    pub trait Functions at "functions" {
        /// Every function, by name.
        read fn functions() -> Vec<FunctionView>;
        read fn function(name: FunctionName) -> FunctionView;
        read fn function_graph() -> Graph;
        read fn function_state(name: FunctionName, key: String) -> StateEntry;
        /// The first `limit` keys that start with `prefix`, in order.
        read fn function_states(name: FunctionName, prefix: String, limit: usize) -> Vec<StateEntry>;
        /// The last lines that it logged or printed, oldest first.
        read fn function_log(name: FunctionName) -> Vec<String>;
        read fn function_package(name: FunctionName) -> Package;

        /// Only a built-in function comes without a package.
        write fn create_function(config: FunctionConfig, package: Option<Package>) -> Registered;
        /// Changes the fields that `patch` has. Its name says which function.
        write fn update_function(patch: FunctionConfig, package: Option<Package>, precedence: Precedence) -> Registered;
        /// Erases its state too.
        write fn delete_function(name: FunctionName) -> ();
        /// On one instance, or on all.
        write fn operate_function(name: FunctionName, operation: Operation, instance: Option<u32>) -> ();
        /// Publishes a message to an input, and returns what the function made of it.
        write fn trigger_function(name: FunctionName, trigger: Trigger) -> Option<Blob>;
        write fn put_function_state(name: FunctionName, entry: StateEntry) -> ();
    }
}

impl From<Invalid> for super::Error {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid)
    }
}
