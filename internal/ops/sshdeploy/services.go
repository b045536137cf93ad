package sshdeploy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/yamlfile"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// assay init writes these files, beside those of the certificate authority.
const (
	adminTokenFile = "admin.token"
	joinFile       = "join.txt"
	siteFile       = "coordinator.yaml"
)

// A service holds everything, apart from the programs, that one role needs on its host.
type service struct {
	role    string
	health  string // health is the address of the process's /readyz. If it is empty, the host picks a free port.
	cuda    bool
	files   []file
	join    client.Join
	invite  bool // invite is set if the cluster's directory has an admin token, with which to invite the peer.
	referee bool // referee is set for a verifier that is invited as a referee.
	// proxy, unless empty, is the URL of the HTTP proxy through which a peer reaches the coordinators.
	proxy string
	// joiner, unless nil, names a coordinator that founds no Raft group, and so must be added to the running one.
	joiner *assayv1.AddCoordinatorRequest
}

// stamp returns a digest of everything that a running process takes up only by a restart. A coordinator's certificate
// is left out, because a coordinator reloads its certificate by itself.
func (s service) stamp(programs []file) string {
	digests := s.join.Authority.String() + s.proxy
	if s.referee {
		digests += "referee"
	}
	for _, f := range slices.Concat(programs, s.files) {
		if f.path != coordinator+"/"+pki.CertFile {
			digests += f.digest
		}
	}
	return digestOf([]byte(digests))
}

// plan works out the services of every host, so that a mistake in the input shows before any host is contacted.
func (r *rollout) plan() error {
	placed := map[string]string{} // placed gives the name of the host that has each coordinator's id.
	for _, h := range r.hosts {
		for _, role := range allRoles {
			if h.settings[role] == nil {
				continue
			}
			s, err := r.planService(h, role, placed)
			if err != nil {
				return fmt.Errorf("%s: the %s of %s: %w", h.origin, role, h.name, err)
			}
			h.services = append(h.services, s)
		}
	}
	return nil
}

// planService works out the settings and files of one role on a host. It adds a coordinator's id to placed, and refuses
// an id that another host has already.
func (r *rollout) planService(h *host, role string, placed map[string]string) (service, error) {
	s, flags := service{role: role}, settings{"data-dir": scalar("data")}
	if role == coordinator {
		if err := r.planCoordinator(h, &s, flags); err != nil {
			return s, err
		}
		id := flags.text("id")
		if placed[id] != "" {
			return s, fmt.Errorf("%s is on %s already; give each its own id", id, placed[id])
		}
		placed[id] = h.name
	} else if err := r.planPeer(h, &s, flags); err != nil {
		return s, err
	}
	maps.Copy(flags, h.settings[role])
	delete(flags, "join") // A join string may hold an invitation, which must not stay in a file on the host.
	text, err := yaml.Marshal(flags)
	s.cuda, _ = strconv.ParseBool(flags.text("cuda")) // A flag that is not set counts as false.
	if joining, _ := strconv.ParseBool(flags.text("joining")); joining {
		s.joiner = &assayv1.AddCoordinatorRequest{Id: flags.text("id"), Addr: siteAddr(flags)}
	}
	s.health = flags.text("metrics-listen")
	s.files = append(s.files, newFile(role+"/settings.yaml", text))
	return s, err
}

// planCoordinator finds the folder that assay init wrote for a host's coordinator. It copies the folder's settings to
// into, and adds the folder's other files to s. The folder is found by the id that the inventory gives, or else by the
// host's name.
func (r *rollout) planCoordinator(h *host, s *service, into settings) error {
	folders, err := os.ReadDir(r.Cluster)
	if err != nil {
		return fmt.Errorf("%w; give --cluster the directory that assay init wrote", err)
	}
	var ids, matches []string
	for _, folder := range folders {
		dir := filepath.Join(r.Cluster, folder.Name())
		root, err := yamlfile.Read(filepath.Join(dir, siteFile))
		if !folder.IsDir() || errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		own := settings{}
		for key, value := range yamlfile.Entries(root) {
			own[strings.ReplaceAll(key.Value, "_", "-")] = flatten(value)
		}
		ids = append(ids, own.text("id"))
		wantedID := h.settings[coordinator].text("id")
		publicHost, _, _ := net.SplitHostPort(siteAddr(own)) // A folder without an address fits no host's name.
		onThisHost := strings.EqualFold(publicHost, h.host) || strings.EqualFold(publicHost, h.login.host)
		if wantedID == own.text("id") || wantedID == "" && onThisHost {
			matches = append(matches, dir)
			maps.Copy(into, own)
		}
	}
	if len(matches) != 1 {
		return fmt.Errorf("%d folders in %s fit it; name one as in coordinator: {id: ID}, of the ids [%s]",
			len(matches), r.Cluster, strings.Join(ids, ", "))
	}
	entries, err := os.ReadDir(matches[0])
	for _, e := range entries {
		if err == nil && !e.IsDir() && !slices.Contains([]string{siteFile, pki.CAKeyFile, adminTokenFile}, e.Name()) {
			var data []byte
			data, err = os.ReadFile(filepath.Join(matches[0], e.Name()))
			s.files = append(s.files, newFile(coordinator+"/"+e.Name(), data))
		}
	}
	return err
}

// siteAddr returns the address at which the other coordinators reach the coordinator that has these settings.
func siteAddr(own settings) (found string) {
	if own["peers"] != nil {
		for id, addr := range yamlfile.Entries(own["peers"]) {
			if id.Value == own.text("id") {
				found = addr.Value
			}
		}
	}
	return found
}

// planPeer chooses the payout address, the proxy and the join string of a worker, a verifier or a relay.
func (r *rollout) planPeer(h *host, s *service, into settings) (err error) {
	if r.Payout != "" && s.role != "relay" {
		into["payout"] = scalar(r.Payout)
	}
	if payout := cmp.Or(h.settings[s.role].text("payout"), into.text("payout")); payout != "" {
		if _, err := xmr.CheckAddress(strings.TrimSpace(payout)); err != nil {
			return fmt.Errorf("the payout address: %w", err)
		}
	}
	join := cmp.Or(h.settings[s.role].text("join"), r.Join)
	if join == "" {
		text, err := os.ReadFile(filepath.Join(r.Cluster, joinFile))
		if err != nil {
			return fmt.Errorf("%w; give --join a join string, or --cluster the directory that assay init wrote", err)
		}
		_, err = os.Stat(filepath.Join(r.Cluster, adminTokenFile))
		join, s.invite = string(text), err == nil
	}
	s.proxy = h.proxy
	s.referee = h.referee && s.role == "verifier"
	if s.referee && !s.invite {
		return errors.New("referee: true needs the cluster's admin.token, and no join string; " +
			"otherwise leave it out, and give the verifier a join string from assay invite referee")
	}
	s.join, err = client.ParseJoin(join)
	return err
}
