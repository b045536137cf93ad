//go:build cuda

package cuda

import (
	"fmt"

	"github.com/assay/assay/cuda/internal/launch"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/conformance"
	"github.com/assay/assay/internal/node/gpu"
)

// A variant is a device that loads plans with other choices than its usual ones. No choice may change a bit.
type variant struct {
	*device
	choices launch.Device
}

func (v variant) Load(plan *graph.Plan) (graph.Program, error) { return v.load(plan, v.choices) }

// Variants returns back ends that together reach every way in which a device can run a plan: one for each tile of the
// matrix product, and one that cuts all work into the shortest launches.
func Variants(d gpu.Device) (all []graph.Backend) {
	for _, tile := range launch.TileNames() {
		all = append(all, variant{d.(*device), launch.Device{Tile: tile}})
	}
	return append(all, variant{d.(*device), launch.Device{LaunchWork: 1}})
}

// SelfTest implements training.Device. It runs the small conformance cases, one of them with every variant.
func (d *device) SelfTest() error {
	for _, c := range conformance.SmallCases {
		backends := []graph.Backend{d}
		if c.Name == conformance.Tiles {
			backends = Variants(d)
		}
		if err := c.Check(backends...); err != nil {
			return fmt.Errorf("the case %q: %w", c.Name, err)
		}
	}
	return nil
}
