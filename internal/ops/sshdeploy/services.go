package sshdeploy

import (
	"cmp"
	"context"
	"crypto/rand"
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
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/yamlfile"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// The files that assay init writes, beside those of the certificate authority.
const (
	adminTokenFile = "admin.token"
	joinFile       = "join.txt"
	siteFile       = "coordinator.yaml"
)

// A service is all that one role needs on its host, but for the program.
type service struct {
	role, health string
	cuda         bool
	files        []file
	join         client.Join
	invite       bool // the join string is the cluster's own, whose admin can invite
}

// stamp changes with whatever a running process does not take up by itself.
func (s service) stamp(programs []file) string {
	digests := s.join.Authority.String()
	for _, f := range slices.Concat(programs, s.files) {
		if f.path != coordinator+"/"+pki.CertFile {
			digests += f.digest
		}
	}
	return newFile("", []byte(digests)).digest
}

// plan works out every host's services, before any host is touched.
func (r *run) plan() error {
	placed := map[string]string{}
	for _, h := range r.hosts {
		for _, role := range allRoles {
			if h.settings[role] == nil {
				continue
			}
			s, given := service{role: role}, settings{"data-dir": scalar("data")}
			var err error
			if role == coordinator {
				err = r.site(h, &s, given)
				if id := given.text("id"); err == nil && placed[id] != "" {
					err = fmt.Errorf("%s is on %s already; give each its own id", id, placed[id])
				}
				placed[given.text("id")] = h.name
			} else {
				err = r.membership(h, &s, given)
			}
			maps.Copy(given, h.settings[role])
			delete(given, "join") // it may hold an invitation, which is not kept there
			text, marshalErr := yaml.Marshal(given)
			if err = cmp.Or(err, marshalErr); err != nil {
				return fmt.Errorf("%s: the %s of %s: %w", h.origin, role, h.name, err)
			}
			s.cuda, _ = strconv.ParseBool(given.text("cuda")) // unset is false
			s.health, s.files = given.text("metrics-listen"), append(s.files, newFile(role+"/settings.yaml", text))
			h.services = append(h.services, s)
		}
	}
	return nil
}

// site finds a coordinator's folder, by its id or else by its host, and reads its settings and files.
func (r *run) site(h *host, s *service, into settings) error {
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
		if id := h.settings[coordinator].text("id"); id == own.text("id") || id == "" && strings.EqualFold(siteHost(own), h.host) {
			matches = append(matches, dir)
			maps.Copy(into, own)
		}
	}
	if len(matches) != 1 {
		return fmt.Errorf("%d folders in %s fit it; name one as in coordinator: {id: ID}, of the ids [%s]", len(matches), r.Cluster, strings.Join(ids, ", "))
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

// siteHost returns the host at which the others reach a coordinator.
func siteHost(own settings) (host string) {
	if own["peers"] != nil {
		for id, addr := range yamlfile.Entries(own["peers"]) {
			if id.Value == own.text("id") {
				host, _, _ = net.SplitHostPort(addr.Value)
			}
		}
	}
	return host
}

// membership settles how a worker, a verifier or a relay joins.
func (r *run) membership(h *host, s *service, into settings) (err error) {
	if r.Payout != "" && s.role != "relay" {
		into["payout"] = scalar(r.Payout)
	}
	if payout := cmp.Or(h.settings[s.role].text("payout"), into.text("payout")); payout != "" {
		if _, err := xmr.CheckAddress(payout); err != nil {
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
	s.join, err = client.ParseJoin(join)
	return err
}

// invitation returns a join string that admits one peer, for an hour.
func (r *run) invitation(ctx context.Context, s service) (client.Join, error) {
	path := filepath.Join(r.Cluster, adminTokenFile)
	text, readErr := os.ReadFile(path)
	token, parseErr := secret.Parse(secret.Token, string(text))
	if err := cmp.Or(readErr, parseErr); err != nil {
		return s.join, fmt.Errorf("%s: %w", path, err)
	}
	cluster, err := client.New(s.join.Addrs, client.Credentials{TLS: pki.Client(s.join.Authority, nil), Token: token})
	if err != nil {
		return s.join, err
	}
	defer cluster.Close()
	request := &assayv1.CreateInvitationRequest{Kind: assayv1.InvitationKind_INVITATION_KIND_WORKER, Lifetime: durationpb.New(time.Hour), RequestId: rand.Text()}
	if s.role == "verifier" {
		request.Kind = assayv1.InvitationKind_INVITATION_KIND_VERIFIER
	}
	reply, err := client.Call(ctx, cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.CreateInvitation, request)
	if err != nil {
		return s.join, fmt.Errorf("no invitation for its %s: %s; this machine must reach the coordinators, or else give --join", s.role, status.Convert(err).Message())
	}
	s.join.Invitation, err = secret.Parse(secret.Invitation, reply.GetSecret())
	return s.join, err
}
