//! Fortran names, as `module::procedure`. Compilers write the program's own names in lower case, which tells them
//! from the marks between them.

pub fn demangle(name: &str) -> Option<String> {
    let parts = gfortran(name).or_else(|| intel(name)).or_else(|| flang(name))?;
    parts.iter().all(|part| is_identifier(part)).then(|| parts.join("::"))
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'$'))
}

/// `__module_MOD_procedure`, or `__module.submodule_MOD_procedure`.
fn gfortran(name: &str) -> Option<Vec<&str>> {
    let (module, procedure) = name.strip_prefix("__")?.split_once("_MOD_")?;
    Some(module.split('.').chain([procedure]).collect())
}

/// `module_mp_procedure_`, or `host_IP_procedure_`.
fn intel(name: &str) -> Option<Vec<&str>> {
    let name = name.strip_suffix('_')?;
    let (scope, procedure) = name.split_once("_mp_").or_else(|| name.split_once("_IP_"))?;
    Some(vec![scope, procedure])
}

/// `_Q`, then the module, submodule, host and procedure, each after its letter. The main program has no name.
fn flang(name: &str) -> Option<Vec<&str>> {
    let path = name.strip_prefix("_Q").filter(|path| path.starts_with(['M', 'F', 'P']) && path.contains('P'))?;
    let parts: Vec<_> = path.split(['M', 'S', 'F', 'P']).filter(|part| !part.is_empty()).collect();
    (!parts.is_empty()).then_some(parts)
}
