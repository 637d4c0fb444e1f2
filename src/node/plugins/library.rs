//! Loads a plug-in. `examples/plugins/parkes_plugin.h` is the C side of this module and of its two users.

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

const ABI_VERSION: u32 = 1;

/// `parkes_bytes`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bytes {
    data: *const u8,
    size: usize,
}

impl Bytes {
    pub fn of(bytes: &(impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { data: bytes.as_ref().as_ptr(), size: bytes.as_ref().len() }
    }

    /// Absent text is empty, with a pointer that `printf` can still take.
    pub fn of_text(text: Option<&str>) -> Self {
        Self::of(text.filter(|text| !text.is_empty()).unwrap_or(&"\0"[..0]))
    }
}

pub struct Library {
    path: PathBuf,
    /// Never unloaded: a plug-in may have started threads.
    code: &'static libloading::Library,
    state: Mutex<State>,
}

struct State(*mut c_void);

// SAFETY: the ABI says that calls may come from any thread, one at a time, which the mutex sees to.
unsafe impl Send for State {}

impl Library {
    pub fn open(directory: &Path, name: &str, built_in: &str, data_dir: &Path) -> Result<Self, String> {
        let path = directory.join(libloading::library_filename(name));
        if name.contains('/') || !path.is_file() {
            return Err(format!("it is not built in ({built_in}), and there is no plug-in {}", path.display()));
        }
        // SAFETY: the operator put the library there, and vouches for its code.
        let code = unsafe { libloading::Library::new(&path) }.map_err(|error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            format!("cannot load the plug-in: {cause}")
        })?;
        let library = Self { path, code: Box::leak(Box::new(code)), state: Mutex::new(State(std::ptr::null_mut())) };
        let path = library.path.display();
        // SAFETY: these are the signatures in the header; the first is the same in every version.
        unsafe {
            let version = library.function::<unsafe extern "C" fn() -> u32>("parkes_abi_version")?();
            if version != ABI_VERSION {
                return Err(format!("{path} is built for plug-in ABI {version}, and this Parkes has {ABI_VERSION}"));
            }
            let open =
                library.function::<unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> c_int>("parkes_open")?;
            let data_dir = CString::new(data_dir.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
            let status = open(data_dir.as_ptr(), &raw mut library.state.lock().0);
            if status != 0 {
                return Err(format!("parkes_open in {path} returned {status}"));
            }
        }
        Ok(library)
    }

    /// # Safety
    /// `F` must be the type that the header gives this function.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: passed on to the caller. The pointer outlives the symbol, as the library is never unloaded.
        let symbol = unsafe { self.code.get::<F>(name) };
        symbol.map(|symbol| *symbol).map_err(|_| format!("{} does not export {name}", self.path.display()))
    }

    /// Makes one call at a time, with the plug-in's state.
    pub fn call(&self, call: impl FnOnce(*mut c_void) -> c_int) -> Result<(), c_int> {
        match call(self.state.lock().0) {
            0 => Ok(()),
            status => Err(status),
        }
    }
}
