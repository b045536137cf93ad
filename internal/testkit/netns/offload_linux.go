package netns

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// Offload makes the link that Connect made carry TCP as a real network does. The near end sends packets of the link's
// MTU, and the far end polls for them and merges them again. Otherwise a veth hands over 64 KiB in one piece.
func Offload(near, far Host) {
	jobtest.Check(near.t, near.Do(func() error { return setFeature(NearInterface, unix.ETHTOOL_STSO, 0) }))
	jobtest.Check(far.t, far.Do(func() error { return setFeature(FarInterface, unix.ETHTOOL_SGRO, 1) }))
}

// setFeature turns a feature of an interface on or off, as ethtool does.
func setFeature(name string, command, value uint32) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	request := struct {
		name    [unix.IFNAMSIZ]byte
		setting *[2]uint32
		_       [16]byte
	}{setting: &[2]uint32{command, value}}
	copy(request.name[:], name)
	_, _, errno := syscall.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	if errno != 0 {
		err = errno
	}
	return errors.Join(err, unix.Close(socket))
}
