//! The description of a device that the `devices` example and the report of `lapilli-check` print.

use super::{Caps, Feature, Limit, Workaround};
use std::fmt::{self, Display};

/// Prints an indented line for each value, under the name that the settings use. The text may change between releases.
impl Display for Caps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |name: &dyn Display, value: &dyn Display| writeln!(f, "  {name:32} {value}");
        let yes = |has: bool| if has { "yes" } else { "no" };
        let entry = self.entry();
        let [plain, on_matrices] = [false, true].map(|on_matrices| entry.max_dispatch_flops(on_matrices) as f64 / 1e9);

        line(&"device_entry", &entry.name)?;
        line(&"  source", &entry.source)?;
        line(&"  class", &entry.class)?;
        line(&"  registers", &entry.registers)?;
        line(&"  shared_memory", &entry.shared_memory)?;
        line(&"  max_dispatch", &format_args!("{plain:.0} GFLOP, or {on_matrices:.0} on cooperative matrices"))?;
        line(&"  uses_every_heap", &yes(entry.uses_every_heap))?;
        line(&"  polling", &format_args!("{:?}", entry.polling))?;
        for workaround in Workaround::ALL.iter().filter(|&&workaround| entry.needs(workaround)) {
            line(&"  workaround", workaround)?;
        }
        line(&"memory", &format_args!("{:.1} GiB", self.limit(Limit::HeapSize) as f64 / f64::from(1 << 30)))?;
        line(&"subgroup_size", &self.subgroup_size())?;
        line(&"subgroup_sizes", &format_args!("{:?}", self.subgroup_sizes()))?;
        line(&"compute_units", &self.compute_units().map_or("unknown".to_owned(), |units| units.to_string()))?;
        line(&"workgroup_size_by_axis", &format_args!("{:?}", self.max_workgroup_size()))?;
        line(&"workgroup_count_by_axis", &format_args!("{:?}", self.max_workgroup_count()))?;
        Limit::ALL.iter().try_for_each(|limit| line(limit, &self.limit(*limit)))?;
        Feature::ALL.iter().try_for_each(|feature| line(feature, &yes(self.has(*feature))))?;
        self.matrix_shapes().iter().try_for_each(|shape| line(&"matrix_shape", shape))
    }
}
