package clusterfiles

import (
	"net"

	"go.yaml.in/yaml/v3"

	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/wire/client"
)

// settingsComment is the first line of a coordinator's settings file.
const settingsComment = "The keys are the flags of assay coordinator. Paths are relative to this file."

// settings holds the keys that this package writes in a coordinator's settings file. Empty fields are left out, so a
// value can also describe a change to just some keys of an existing file.
type settings struct {
	ID          string            `yaml:"id,omitempty"`
	Credentials string            `yaml:"credentials,omitempty"`
	DataDir     string            `yaml:"data_dir,omitempty"`
	Listen      string            `yaml:"listen,omitempty"`
	Peers       map[string]string `yaml:"peers,omitempty,flow"`
	InviteOnly  *bool             `yaml:"invite_only,omitempty"`
	Joining     bool              `yaml:"joining,omitempty"`
}

// writeSettings writes the whole settings file of a new cluster's coordinator.
func (b *Blueprint) writeSettings(site Site, inviteOnly bool) error {
	s := b.networkSettings(site)
	s.ID, s.Credentials, s.DataDir, s.InviteOnly = site.ID, ".", "data", &inviteOnly
	var mapping yaml.Node
	if err := mapping.Encode(s); err != nil {
		return err
	}
	mapping.HeadComment = settingsComment
	text, err := yaml.Marshal(&mapping)
	if err != nil {
		return err
	}
	return disk.WriteFile(site.SettingsFile, text, 0o644)
}

// networkSettings returns the settings of a coordinator that follow from the coordinators' addresses.
func (b *Blueprint) networkSettings(site Site) settings {
	// A host's public address is often on none of its interfaces, so the coordinator listens on all of them.
	_, port, _ := net.SplitHostPort(site.Addr)
	listen := ":" + port
	if client.OnLoopback(site.Addr) {
		listen = site.Addr
	}
	return settings{Listen: listen, Peers: b.peers()}
}

// peers returns the address of every coordinator, by id.
func (b *Blueprint) peers() map[string]string {
	peers := map[string]string{}
	for _, site := range b.Coordinators {
		peers[site.ID] = site.Addr
	}
	return peers
}
