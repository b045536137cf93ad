package graph

import "fmt"

// A Backend runs plans on one device. Every back end gives the same bits.
type Backend interface {
	// Load prepares a plan to run on the device, and reserves the device memory that the plan needs.
	Load(plan *Plan) (Program, error)
}

// A Program is a plan loaded on a device. It is not safe for concurrent use. Only ports go in and only the result comes
// out; every other tensor stays on the device.
type Program interface {
	// Set gives a port its contents for all runs until the next Set. The device
	// may copy data or go on reading it, so a change to data needs another Set.
	Set(port Port, data []float32) error
	// Run computes the plan's outputs, and writes them one after another into result.
	Run(result []float32) error
	// Advance runs the plan but leaves the outputs on the device, where they become the contents of the listed ports,
	// in order. Advance never modifies the slices that were passed to Set.
	Advance(ports ...Port) error
	// Start runs the plan, and keeps the outputs on the device, in the space Result. It may return before the run ends.
	// Later calls take effect after the run, so the caller may Set the ports for the next run at once.
	Start() error
	// Read fills part with the values at a place in a port, or in the outputs of the last Start.
	Read(at Place, part []float32) error
	// Take fills a port with values that another program on the same device holds, or this program. They lie at a place
	// in a port, or in the outputs of the last Start.
	Take(port Port, from Program, at Place) error
	// Close frees the device memory.
	Close()
}

// CheckPort returns an error if data has the wrong size for a port. Back ends call it from Set.
func (p *Plan) CheckPort(port Port, data []float32) error {
	if want := p.PortSizes[port]; len(data) != want {
		return fmt.Errorf("input port %d of the plan takes %d values, not %d", port, want, len(data))
	}
	return nil
}

// CheckRange returns an error unless size values at a place lie within a port or the result. Back ends call it from
// Read and Take.
func (p *Plan) CheckRange(at Place, size int) error {
	room := 0
	if at.Space == Result {
		room = p.ResultSize
	} else if at.Space >= 0 && int(at.Space) < len(p.PortSizes) {
		room = p.PortSizes[at.Space]
	}
	if at.Offset < 0 || at.Offset+size > room {
		return fmt.Errorf("space %d of the plan has no %d values from offset %d", at.Space, size, at.Offset)
	}
	return nil
}

// Room returns the total number of values that the listed ports hold.
func (p *Plan) Room(ports []Port) (size int) {
	for _, port := range ports {
		size += p.PortSizes[port]
	}
	return size
}

// CheckRun returns an error if a port was never set, or if room is not the size of the result. Back ends call it from
// Run and Advance.
func (p *Plan) CheckRun(room int, isSet func(Port) bool) error {
	if room != p.ResultSize {
		return fmt.Errorf("the destination holds %d values, and the plan's result has %d", room, p.ResultSize)
	}
	for port, size := range p.PortSizes {
		if size > 0 && !isSet(Port(port)) {
			return fmt.Errorf("input port %d of the plan was never set", port)
		}
	}
	return nil
}
