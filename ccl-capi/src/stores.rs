//! Key-value stores.

use super::codes::{Status, guard};
use super::joining::PaddedId;
use ccl::{Settings, Store};
use ccl_boundary::Opaque;
use ccl_boundary::{Failure, Out, Result, Shelf, arguments};
use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::Arc;

static STORES: Shelf<Arc<Store>> = Shelf::of_kind(4);

fn stale(store: Opaque) -> Failure {
    Failure::argument(format_args!("store ({:#x}) was destroyed, or is not a store of this process", store.0))
}

fn find(store: Opaque) -> Result<Arc<Store>> {
    STORES.get(store.0 as u64).ok_or_else(|| stale(store))
}

/// # Safety
/// `key` is NULL or a C string, for as long as the result is in use.
unsafe fn key_of<'a>(key: *const c_char) -> Result<&'a [u8]> {
    if key.is_null() {
        return Err(Failure::argument("key is NULL"));
    }
    // SAFETY: This function has the same terms.
    Ok(unsafe { CStr::from_ptr(key) }.to_bytes())
}

fn create(function: &str, mut store: Out<Opaque>, make: impl FnOnce(&Settings) -> Result<Store>) -> Status {
    guard(function, || {
        let handle = store.write("store", Opaque::NULL)?;
        handle.0 = STORES.put(Arc::new(make(&ccl::settings_from_env()?)?)) as usize;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclStoreCreate(store: Out<Opaque>, address: *const c_char) -> Status {
    create("onecclStoreCreate", store, |settings| {
        if address.is_null() {
            return Ok(Store::new(settings)?);
        }
        // SAFETY: The caller passes a C string.
        let address = unsafe { CStr::from_ptr(address) }.to_string_lossy();
        let parsed = Settings::parse([("CCL_KVS_IP_PORT", &*address)]).ok();
        let (host, port) = parsed.and_then(|it| it.network.meeting_address).ok_or_else(|| {
            Failure::argument(format_args!("address is {address:?}, but must be like 10.0.0.1_29600"))
        })?;
        Ok(Store::at(&host, port, settings)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclStoreOpen(store: Out<Opaque>, id: *const PaddedId) -> Status {
    create("onecclStoreOpen", store, |settings| {
        // SAFETY: The caller passes NULL or an id.
        Ok(Store::open(unsafe { arguments::read("id", id) }?.parse()?, settings))
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclStoreGetId(store: Opaque, mut id: Out<PaddedId>) -> Status {
    guard("onecclStoreGetId", || id.write("id", PaddedId::from(find(store)?.id())).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclStoreSet(
    store: Opaque,
    key: *const c_char,
    value: *const u8,
    bytes: usize,
) -> Status {
    guard("onecclStoreSet", || {
        let most = Store::MOST_VALUE_BYTES;
        let value = match bytes {
            0 => &[],
            _ if value.is_null() => return Err(Failure::argument("value is NULL")),
            _ if bytes > most => {
                return Err(Failure::argument(format_args!("bytes is {bytes}, but the most is {most}")));
            }
            // SAFETY: The caller vouches for the length.
            _ => unsafe { slice::from_raw_parts(value, bytes) },
        };
        // SAFETY: The caller passes NULL or a C string.
        Ok(find(store)?.set(unsafe { key_of(key) }?, value)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclStoreGet(
    store: Opaque,
    key: *const c_char,
    value: *mut u8,
    capacity: usize,
    mut bytes: Out<usize>,
) -> Status {
    guard("onecclStoreGet", || {
        let bytes = bytes.write("bytes", 0)?;
        if value.is_null() && capacity > 0 {
            return Err(Failure::argument("value is NULL"));
        }
        // SAFETY: The caller passes NULL or a C string.
        let found = find(store)?.get(unsafe { key_of(key) }?)?;
        // SAFETY: The caller vouches for the capacity.
        unsafe { value.copy_from_nonoverlapping(found.as_ptr(), found.len().min(capacity)) };
        *bytes = found.len();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclStoreCount(store: Opaque, key: *const c_char, mut count: Out<u64>) -> Status {
    guard("onecclStoreCount", || {
        let count = count.write("count", 0)?;
        // SAFETY: The caller passes NULL or a C string.
        *count = find(store)?.count(unsafe { key_of(key) }?)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclStoreDestroy(store: Opaque) -> Status {
    guard("onecclStoreDestroy", || STORES.take(store.0 as u64).map(drop).ok_or_else(|| stale(store)))
}
