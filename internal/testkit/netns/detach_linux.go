package netns

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strconv"

	"github.com/cilium/ebpf/link"
)

// DetachXDP takes the XDP program off one of the host's interfaces behind the back of its owner, as an administrator
// could. This process must have attached the program.
func (h Host) DetachXDP(name string) error {
	var devices []struct {
		XDP struct{ Prog struct{ ID int } }
	}
	err := h.Do(func() error {
		out, err := exec.Command("ip", "-json", "link", "show", "dev", name).Output()
		return errors.Join(err, json.Unmarshal(out, &devices))
	})
	if err != nil {
		return err
	}
	files, err := os.ReadDir("/proc/self/fdinfo")
	pattern := regexp.MustCompile(`(?s)link_id:\s+(\d+)\n.*prog_id:\s+` + strconv.Itoa(devices[0].XDP.Prog.ID) + `\n`)
	for _, f := range files {
		info, _ := os.ReadFile("/proc/self/fdinfo/" + f.Name()) // The file may have been closed since.
		if match := pattern.FindSubmatch(info); match != nil {
			id, _ := strconv.Atoi(string(match[1])) // It is all digits.
			attachment, err := link.NewFromID(link.ID(id))
			if err != nil {
				return err
			}
			return errors.Join(attachment.Detach(), attachment.Close())
		}
	}
	return errors.Join(err, errors.New("this process has no XDP program on "+name))
}
