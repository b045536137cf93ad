package graph

import "fmt"

// A Backend runs plans on one device. Every back end gives the same bits.
type Backend interface {
	// Load reserves the device memory that the plan needs.
	Load(plan *Plan) (Program, error)
}

// A Program is a plan on its device, for one goroutine at a time. Only ports go
// in and only the result comes out; every other tensor stays on the device.
type Program interface {
	// Set gives a port its contents for all runs until the next Set. The device
	// may copy data or go on reading it, so a change to data needs another Set.
	Set(port Port, data []float32) error
	// Run computes the outputs, and leaves them end to end in result.
	Run(result []float32) error
	// Advance runs too, but leaves the outputs on the device, where they become the contents of these
	// ports in turn. What Set was given stays as it is.
	Advance(ports ...Port) error
	// Close gives the device memory back.
	Close()
}

// CheckPort reports data that Set must refuse.
func (p *Plan) CheckPort(port Port, data []float32) error {
	if want := p.PortSizes[port]; len(data) != want {
		return fmt.Errorf("port %d takes %d values, not %d", port, want, len(data))
	}
	return nil
}

// Room returns how many values some ports hold.
func (p *Plan) Room(ports []Port) (size int) {
	for _, port := range ports {
		size += p.PortSizes[port]
	}
	return size
}

// CheckRun reports why Run or Advance must refuse, given the room for the result.
func (p *Plan) CheckRun(room int, isSet func(Port) bool) error {
	if room != p.ResultSize {
		return fmt.Errorf("there is room for %d values, and the result has %d", room, p.ResultSize)
	}
	for port, size := range p.PortSizes {
		if size > 0 && !isSet(Port(port)) {
			return fmt.Errorf("port %d was never set", port)
		}
	}
	return nil
}
