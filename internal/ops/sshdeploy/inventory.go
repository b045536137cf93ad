package sshdeploy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/assay/assay/internal/sys/yamlfile"
)

const coordinator = "coordinator"

// allRoles are in the order in which a host starts them.
var allRoles = []string{coordinator, "relay", "verifier", "worker"}

// An inventory is the hosts of a cluster. Its local paths have been resolved.
type inventory struct {
	cluster, join, knownHosts string
	hosts                     []entry
}

// An entry is one directory on one host, with at most one process of each role.
type entry struct {
	name, host, port, user, dir    string
	keyFile, password, passwordEnv string
	hostKey                        string
	roles                          []string
	settings                       map[string]settings // by role
	origin                         string              // its file and line
}

func (e entry) addr() string { return net.JoinHostPort(e.host, e.port) }

// settings are values by the names of their flags.
type settings map[string]*yaml.Node

func (s settings) text(name string) string {
	if s[name] == nil {
		return ""
	}
	return s[name].Value
}

func scalar(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// A field takes the value of a key.
type field = func(value *yaml.Node) error

// A fault is an error that has its file and line already.
type fault struct{ error }

type reader struct {
	path  string
	flags func(role string) map[string]field
}

func (r reader) fail(at *yaml.Node, format string, args ...any) error {
	return fault{fmt.Errorf("%s:%d: %s", r.path, at.Line, fmt.Sprintf(format, args...))}
}

// readInventory reads either format. A workers.json is the one that is a list.
func readInventory(file string, flags func(role string) map[string]field) (*inventory, error) {
	root, err := yamlfile.ReadMappingOrList(file)
	if err != nil && strings.Contains(err.Error(), "unknown anchor") { // the parser quotes it, and it may be a password
		return nil, fmt.Errorf("%s: a value starts with *, and is the name of no anchor; put it in quotes", file)
	} else if err != nil {
		return nil, err
	}
	r, in := reader{file, flags}, new(inventory)
	defaults, list, fields := entry{port: "22", dir: "assay", roles: []string{"worker"}}, root, r.scriptFields
	if root.Kind == yaml.MappingNode {
		list, fields = &yaml.Node{Kind: yaml.SequenceNode}, r.hostFields
		if err := r.mapping(root, map[string]field{
			"cluster": r.localPath(&in.cluster), "known_hosts": r.localPath(&in.knownHosts), "join": checked(&in.join, checkJoin),
			"hosts": func(value *yaml.Node) error { list = value; return nil },
			"defaults": func(value *yaml.Node) error {
				shared := r.hostFields(&defaults)
				maps.DeleteFunc(shared, func(key string, _ field) bool { return key == "host" || key == "name" })
				return r.mapping(value, shared)
			},
		}); err != nil {
			return nil, err
		}
	}
	if len(list.Content) == 0 {
		return nil, fmt.Errorf("%s has no hosts; list them, each as in: hosts: [{host: a.example.org}]", file)
	} else if list.Kind != yaml.SequenceNode {
		return nil, r.fail(list, "hosts: must be a list; start each host with a dash")
	}
	for _, node := range list.Content {
		e, err := r.entry(yamlfile.Follow(node), defaults, fields)
		if err != nil {
			return nil, err
		}
		in.hosts = append(in.hosts, e)
	}
	return in, in.nameHosts()
}

func (r reader) entry(node *yaml.Node, defaults entry, fields func(*entry) map[string]field) (e entry, err error) {
	e = defaults
	e.origin, e.settings = fmt.Sprintf("%s:%d", r.path, node.Line), nil
	if node.Kind == yaml.ScalarNode {
		if e.host = node.Value; checkHost(e.host) != nil {
			return e, r.fail(node, "%v", checkHost(e.host))
		}
	} else if err := r.mapping(node, fields(&e)); err != nil {
		return e, err
	} else if e.host == "" {
		return e, r.fail(node, "this entry has no host; give it one, as host, or in a workers.json as host_ip")
	}
	own := e.settings
	e.settings = map[string]settings{}
	for _, role := range allRoles {
		if slices.Contains(e.roles, role) {
			e.settings[role] = settings{}
			maps.Copy(e.settings[role], defaults.settings[role])
			maps.Copy(e.settings[role], own[role])
		} else if own[role] != nil {
			return e, r.fail(node, "%s has settings for a %s, and not that role; add it to its roles", e.host, role)
		}
	}
	return e, nil
}

// nameHosts names each after its address, with a number where that is taken.
func (in *inventory) nameHosts() error {
	places, names, counts := map[[4]string]string{}, map[string]string{}, map[string]int{}
	for i := range in.hosts {
		e := &in.hosts[i]
		e.dir = path.Clean(strings.TrimPrefix(e.dir+"/", "~/")) // a login starts at home
		if counts[e.host]++; counts[e.host] > 1 {
			e.name = cmp.Or(e.name, fmt.Sprint(e.host, "-", counts[e.host]))
		}
		e.name = cmp.Or(e.name, e.host)
		place := [4]string{e.host, e.port, e.user, e.dir}
		if other := places[place]; other != "" {
			return fmt.Errorf("%s: %s is listed at %s too; keep one, or give each a directory of its own", e.origin, e.host, other)
		} else if other := names[e.name]; other != "" {
			return fmt.Errorf("%s: the name %s is taken at %s; give it another", e.origin, e.name, other)
		}
		places[place], names[e.name] = e.origin, e.origin
	}
	return nil
}

// mapping hands each value to its field. A dash in a key is as good as an underscore.
func (r reader) mapping(node *yaml.Node, fields map[string]field) error {
	if node.Kind != yaml.MappingNode && node.Tag != "!!null" {
		return r.fail(node, "expected lines of the form key: value")
	}
	seen := map[string]bool{}
	for key, value := range yamlfile.Entries(node) {
		name := strings.ReplaceAll(key.Value, "-", "_")
		switch {
		case key.Tag == "!!merge":
			return r.fail(key, "merging with << is not supported; put what hosts share under defaults")
		case fields[name] == nil:
			return r.fail(key, "%s: unknown key; %s", key.Value, yamlfile.Suggest(name, slices.Sorted(maps.Keys(fields))))
		case seen[name]:
			return r.fail(key, "%s is given twice; keep one", key.Value)
		}
		seen[name] = true
		if err := fields[name](value); errors.As(err, new(fault)) {
			return err
		} else if err != nil {
			return r.fail(key, "%s: %v", key.Value, err)
		}
	}
	return nil
}

func (r reader) hostFields(e *entry) map[string]field {
	fields := map[string]field{
		"host": checked(&e.host, checkHost), "name": checked(&e.name, nil), "port": port(&e.port), "user": checked(&e.user, nil),
		"dir": checked(&e.dir, checkDir), "key_file": r.localPath(&e.keyFile), "password": password(&e.password),
		"password_env": checked(&e.passwordEnv, nil), "host_key": checked(&e.hostKey, checkFingerprint), "roles": roleList(&e.roles),
	}
	for _, role := range allRoles {
		fields[role] = func(value *yaml.Node) error {
			if e.settings == nil {
				e.settings = map[string]settings{}
			}
			e.settings[role] = settings{}
			return r.mapping(value, r.roleFields(role, e.settings[role]))
		}
	}
	return fields
}

// scriptFields are those of the workers.json of parameter-server scripts.
func (reader) scriptFields(e *entry) map[string]field {
	return map[string]field{
		"host_ip": checked(&e.host, checkHost), "ssh_port": port(&e.port), "ssh_usr": checked(&e.user, nil), "ssh_psw": password(&e.password),
		"work_dir": func(value *yaml.Node) error {
			var parent string // which has other files already
			err := checked(&parent, checkDir)(value)
			e.dir = path.Join(parent, "assay")
			return err
		},
	}
}

func (r reader) roleFields(role string, into settings) map[string]field {
	fields := map[string]field{}
	for name, check := range r.flags(role) {
		if name == "credentials" || name == "coordinator" { // these follow from the cluster
			continue
		}
		fields[strings.ReplaceAll(name, "-", "_")] = func(value *yaml.Node) error {
			switch into[name] = flatten(value); {
			case value.Tag == "!!null":
				return errors.New("has no value; give it one, or leave it out")
			case name == "join":
				return checkJoin(value.Value)
			case name == "metrics-listen":
				if _, port, err := net.SplitHostPort(value.Value); err != nil || checkPort(port) != nil {
					return errors.New("must be HOST:PORT or :PORT, since the roll-out asks there whether the process is up")
				}
			}
			return check(value)
		}
	}
	return fields
}
