//! Safe forms of the few Win32 calls that are needed. In each, the pointers lead to live values of the stated size,
//! and the strings end in a NUL.

use std::ffi::{OsStr, OsString};
use std::io;
use std::marker::PhantomData;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE, WAIT_FAILED};
use windows_sys::Win32::Security::{DACL_SECURITY_INFORMATION, GetFileSecurityW, SetFileSecurityW};
use windows_sys::Win32::Storage::FileSystem::{
    FindClose, FindFirstFileW, GetDiskFreeSpaceExW, MOVEFILE_WRITE_THROUGH, MoveFileExW,
    WIN32_FIND_DATAW,
};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, TerminateJobObject,
};
use windows_sys::Win32::System::Registry::{HKEY_LOCAL_MACHINE, RRF_RT_REG_DWORD, RegGetValueW};
use windows_sys::Win32::System::Threading::{
    CreateMutexW, INFINITE, ReleaseMutex, WaitForSingleObject,
};

fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

fn require(succeeded: bool) -> io::Result<()> {
    if succeeded {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// Takes a handle that was just made.
fn own(handle: HANDLE) -> io::Result<OwnedHandle> {
    require(!handle.is_null()).map(|()| unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// The long name, in its own case. It follows no link.
pub fn stored_name(path: &Path) -> io::Result<OsString> {
    let mut found = WIN32_FIND_DATAW::default();
    let search = unsafe { FindFirstFileW(wide(path).as_ptr(), &mut found) };
    require(search != INVALID_HANDLE_VALUE)?;
    unsafe { FindClose(search) };
    Ok(OsString::from_wide(
        found
            .cFileName
            .split(|unit| *unit == 0)
            .next()
            .unwrap_or_default(),
    ))
}

pub fn rename_without_replacing(from: &Path, to: &Path) -> io::Result<()> {
    require(
        unsafe {
            MoveFileExW(
                wide(from).as_ptr(),
                wide(to).as_ptr(),
                MOVEFILE_WRITE_THROUGH,
            )
        } != 0,
    )
}

/// A file system without access lists has nothing to copy.
pub fn copy_access_list(from: &Path, to: &Path) -> io::Result<()> {
    let (from, mut length) = (wide(from), 0);
    unsafe {
        GetFileSecurityW(
            from.as_ptr(),
            DACL_SECURITY_INFORMATION,
            null_mut(),
            0,
            &mut length,
        )
    };
    if length == 0 {
        return Ok(());
    }
    let mut buffer = vec![0_u64; length.div_ceil(8) as usize];
    let descriptor = buffer.as_mut_ptr().cast();
    require(
        unsafe {
            GetFileSecurityW(
                from.as_ptr(),
                DACL_SECURITY_INFORMATION,
                descriptor,
                length,
                &mut length,
            )
        } != 0,
    )?;
    require(
        unsafe { SetFileSecurityW(wide(to).as_ptr(), DACL_SECURITY_INFORMATION, descriptor) } != 0,
    )
}

pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let mut free = 0;
    require(
        unsafe { GetDiskFreeSpaceExW(wide(path).as_ptr(), &mut free, null_mut(), null_mut()) } != 0,
    )
    .map(|()| free)
}

/// 0 if the registry lacks it.
pub fn machine_setting(key: &str, name: &str) -> u32 {
    let (key, name, mut value, mut size) = (wide(key), wide(name), 0_u32, 4);
    let into = (&raw mut value).cast();
    unsafe {
        RegGetValueW(
            HKEY_LOCAL_MACHINE,
            key.as_ptr(),
            name.as_ptr(),
            RRF_RT_REG_DWORD,
            null_mut(),
            into,
            &mut size,
        )
    };
    value
}

/// A named mutex that this thread holds, and so must release itself.
pub struct Held(OwnedHandle, PhantomData<*const ()>);

impl Held {
    pub fn wait_for(name: &str) -> io::Result<Self> {
        let mutex = own(unsafe { CreateMutexW(null(), 0, wide(name).as_ptr()) })?;
        require(unsafe { WaitForSingleObject(mutex.as_raw_handle(), INFINITE) } != WAIT_FAILED)?;
        Ok(Self(mutex, PhantomData))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        unsafe { ReleaseMutex(self.0.as_raw_handle()) };
    }
}

/// A process and all that it starts. Dropping it ends them.
pub struct Job(OwnedHandle);

impl Job {
    pub fn around(child: &tokio::process::Child) -> io::Result<Self> {
        let (job, process) = (
            own(unsafe { CreateJobObjectW(null(), null()) })?,
            child.raw_handle().unwrap_or_default(),
        );
        require(unsafe { AssignProcessToJobObject(job.as_raw_handle(), process) } != 0)
            .map(|()| Self(job))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        unsafe { TerminateJobObject(self.0.as_raw_handle(), 1) };
    }
}
