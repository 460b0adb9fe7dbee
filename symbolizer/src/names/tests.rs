use super::*;

#[test]
fn names_read_as_they_were_written() {
    for (raw, expected) in [
        ("_ZN9LAMMPS_NS9PairLJCut7computeEii", "LAMMPS_NS::PairLJCut::compute"),
        ("_ZN9LAMMPS_NS9PairLJCut7computeEii.cold", "LAMMPS_NS::PairLJCut::compute"),
        ("_ZN9LAMMPS_NS12PairLJCutOMP4evalILi1ELi0ELi1EEEviiPNS_7ThrDataE", "LAMMPS_NS::PairLJCutOMP::eval<1, 0, 1>"),
        ("_ZNK4Grid4nameB5cxx11Ev", "Grid::name"),
        ("_ZNK4GridclEi", "Grid::operator()"),
        ("_ZN12_GLOBAL__N_14stepEv", "(anonymous namespace)::step"),
        ("_ZZNK4Grid3runEiENKUldE0_clEd", "Grid::run::{lambda#2}::operator()"),
        ("_ZN4Grid3runEv._omp_fn.1", "Grid::run [omp region 1]"),
        ("_ZN4Grid3runEv._omp_fn.1.cold", "Grid::run [omp region 1]"),
        ("_ZN4Grid3runEv.omp_outlined", "Grid::run [omp region]"),
        ("main.omp_outlined.3", "main [omp region 3]"),
        (".omp_outlined..2", "omp region"),
        ("step.part.0.isra.0.cold", "step"),
        ("step.constprop.3", "step"),
        ("step.lto_priv.0", "step"),
        ("step.llvm.1234567890", "step"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("runtime.gcBgMarkWorker.func2", "runtime.gcBgMarkWorker.func2"),
        ("__heat_MOD_diffuse", "heat::diffuse"),
        ("__heat_MOD_diffuse._omp_fn.0", "heat::diffuse [omp region 0]"),
        ("heat_mp_diffuse_", "heat::diffuse"),
        ("_QMheatPdiffuse", "heat::diffuse"),
        ("_QMheatFdiffusePflux", "heat::diffuse::flux"),
        ("dgemm_", "dgemm_"),
        ("_ZN5world4step17h0123456789abcdefE.llvm.42", "world::step"),
        ("_RNvNtCs1234_7mycrate5world4step", "mycrate::world::step"),
        ("_ZN8__main__4stepB2v1B8c8tJTIeFEx", "__main__::step"),
        ("_ZNSt6vectorIdSaIdEE9push_backERKd", "std::vector<…>::push_back"),
        ("_ZNKSt10unique_ptrIiSt14default_deleteIiEEptEv", "std::unique_ptr<…>::operator->"),
        ("_ZStlsISt11char_traitsIcEERSt13basic_ostreamIcT_ES5_PKc", "std::operator<< <…>"),
        (
            "_ZSt9__fill_a1IPddEN9__gnu_cxx11__enable_ifIXsrSt11__is_scalarIT0_E7__valueEvE6__typeET_S8_RKS4_",
            "std::__fill_a1<…>",
        ),
        ("_Znot_mangled", "_Znot_mangled"),
    ] {
        assert_eq!(readable(raw), expected, "{raw}");
    }
}

#[test]
fn the_familiar_alias_wins() {
    for aliases in [
        ["malloc", "__libc_malloc", "__GI___libc_malloc"],
        ["free", "cfree@GLIBC_2.2.5", "__libc_free"],
        ["MPI_Send", "PMPI_Send", "MPI_SEND"],
    ] {
        assert_eq!(aliases.iter().rev().min_by_key(|name| obscurity(name, false)), Some(&aliases[0]));
    }
}

#[test]
fn a_name_that_doubles_at_each_step_is_cut() {
    let doublings: String =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars().skip(1).map(|n| format!("S0_IS{n}_S{n}_E")).collect();
    let name = readable(&format!("_Z1fI1PIiiE{doublings}Evv"));
    assert!(name.starts_with("f<P<int, int>, P<P<int, int>") && name.ends_with('…'), "{name}");
    assert!(name.len() < 2 * MAX_NAME);
}
