//go:build cuda

package cuda

import (
	"fmt"

	"github.com/assay/assay/cuda/internal/launch"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/conformance"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/gpu"
)

// A variant is a device that loads plans with other choices than its usual ones. No choice may change a bit.
type variant struct {
	*device
	choices launch.Device
}

func (v variant) Load(plan *graph.Plan) (graph.Program, error) { return v.load(plan, v.choices) }

// Unmerged returns a variant of a device that gives all light work its own launches.
func Unmerged(d gpu.Device) training.Device {
	return variant{d.(*device), launch.Device{Unmerged: true}}
}

// InShortLaunches returns a variant of a device that cuts all work into the shortest launches.
func InShortLaunches(d gpu.Device) training.Device {
	return variant{d.(*device), launch.Device{LaunchWork: 1}}
}

// Variants returns back ends that, with the device itself, reach every way in which it can run a plan: one for each
// tile of the matrix product, and those of Unmerged and InShortLaunches.
func Variants(d gpu.Device) (all []graph.Backend) {
	for _, tile := range launch.TileNames() {
		all = append(all, variant{d.(*device), launch.Device{Tile: tile}})
	}
	return append(all, Unmerged(d), InShortLaunches(d))
}

// SelfTest implements training.Device. It runs the small conformance cases, each with the variants that it is made for,
// and checks every encoding.
func (d *device) SelfTest() error {
	for _, c := range conformance.SmallCases {
		backends := []graph.Backend{d}
		switch c.Name {
		case conformance.Tiles:
			backends = Variants(d)
		case conformance.LightWork:
			backends = append(backends, Unmerged(d))
		}
		if err := c.Check(backends...); err != nil {
			return fmt.Errorf("the case %q: %w", c.Name, err)
		}
	}
	const values = 3*launch.EncodingUnit + 3
	return training.CheckEncodings(InShortLaunches(d), values)
}
