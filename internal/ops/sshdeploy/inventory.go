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

// allRoles lists the roles in the order in which a host starts them.
var allRoles = []string{coordinator, "relay", "verifier", "worker"}

// An inventory lists the hosts of a cluster. Its local paths have been resolved against the inventory file's folder.
type inventory struct {
	cluster, join, knownHosts string
	hosts                     []entry
	workersJSON               bool // whether the file has the format of a workers.json
}

// An entry of an inventory is one directory on one host, which runs at most one process of each role. Its port and user
// are empty unless the inventory gives them, so that the user's SSH configuration can supply them.
type entry struct {
	name, host, port, user, dir    string
	keyFile, password, passwordEnv string
	hostKey                        string
	proxy                          string // the HTTPS_PROXY of the entry's peers, which may hold a password
	roles                          []string
	referee                        bool                // whether the entry's verifier is invited as a referee
	settings                       map[string]settings // by role
	origin                         string              // the entry's place in the inventory, as FILE:LINE
}

// settings holds the values of one process's flags, by the names of those flags.
type settings map[string]*yaml.Node

// text returns the value of the named flag, or "" if that flag is not set.
func (s settings) text(name string) string {
	if s[name] == nil {
		return ""
	}
	return s[name].Value
}

// scalar returns a YAML node that holds text as a string.
func scalar(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// A field checks the value of one key of an inventory, and stores that value.
type field = func(value *yaml.Node) error

// A locatedError is an error whose message already starts with the inventory's file name and a line.
type locatedError struct{ error }

// A reader decodes one inventory file.
type reader struct {
	path  string
	flags func(role string) map[string]field // returns a check for each flag of a role's command
}

// fail returns an error about one line of the inventory.
func (r reader) fail(line int, format string, args ...any) error {
	return locatedError{fmt.Errorf("%s:%d: %s", r.path, line, fmt.Sprintf(format, args...))}
}

// readInventory reads an inventory. A file that holds a mapping has Assay's own format, and a file that holds a list
// has the format of a workers.json.
func readInventory(file string, flags func(role string) map[string]field) (*inventory, error) {
	root, err := yamlfile.ReadMappingOrList(file)
	// The parser's error has no type, and quotes the anchor's name, which may be a password that starts with *.
	if err != nil && strings.Contains(err.Error(), "unknown anchor") {
		return nil, fmt.Errorf("%s: a value starts with *, and is the name of no anchor; put it in quotes", file)
	} else if err != nil {
		return nil, err
	}
	r, in := reader{path: file, flags: flags}, &inventory{workersJSON: root.Kind != yaml.MappingNode}
	defaults := entry{dir: "assay", roles: []string{"worker"}}
	list, fields := root, r.workersJSONFields
	if root.Kind == yaml.MappingNode {
		list, fields = &yaml.Node{Kind: yaml.SequenceNode}, r.hostFields
		err := r.mapping(root, map[string]field{
			"cluster":     r.localPath(&in.cluster),
			"known_hosts": r.localPath(&in.knownHosts),
			"join":        checked(&in.join, checkJoin),
			"hosts":       func(value *yaml.Node) error { list = value; return nil },
			"defaults":    func(value *yaml.Node) error { return r.defaults(value, &defaults) },
		})
		if err != nil {
			return nil, err
		}
	}
	if len(list.Content) == 0 {
		return nil, fmt.Errorf("%s has no hosts; list them, each as in: hosts: [{host: a.example.org}]", file)
	} else if list.Kind != yaml.SequenceNode {
		return nil, r.fail(list.Line, "hosts: must be a list; start each host with a dash")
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

// defaults decodes the values that all hosts share. They may have any of a host's keys except host and name.
func (r reader) defaults(node *yaml.Node, into *entry) error {
	fields := r.hostFields(into)
	delete(fields, "host")
	delete(fields, "name")
	return r.mapping(node, fields)
}

// entry decodes one item of the list of hosts, which is a mapping or a bare host name, on top of the defaults.
func (r reader) entry(node *yaml.Node, defaults entry, fields func(*entry) map[string]field) (entry, error) {
	e := defaults
	e.origin, e.settings = fmt.Sprintf("%s:%d", r.path, node.Line), nil
	if node.Kind == yaml.ScalarNode {
		e.host = node.Value
		if err := checkHost(e.host); err != nil {
			return e, r.fail(node.Line, "%v", err)
		}
	} else if err := r.mapping(node, fields(&e)); err != nil {
		return e, err
	} else if e.host == "" {
		return e, r.fail(node.Line, "this entry has no host; give it one, as host, or in a workers.json as host_ip")
	}
	if e.referee && !defaults.referee && !slices.Contains(e.roles, "verifier") {
		return e, r.fail(node.Line, "%s is to be a referee, which is a kind of verifier; add verifier to its roles",
			e.host)
	}
	own := e.settings
	e.settings = map[string]settings{}
	for _, role := range allRoles {
		if slices.Contains(e.roles, role) {
			e.settings[role] = settings{}
			maps.Copy(e.settings[role], defaults.settings[role])
			maps.Copy(e.settings[role], own[role])
		} else if own[role] != nil {
			return e, r.fail(node.Line, "%s has settings for a %s, and not that role; add it to its roles",
				e.host, role)
		}
	}
	return e, nil
}

// nameHosts gives each entry that has no name the name of its host, followed by a number if that host is listed more
// than once. It refuses two entries that have the same name or the same directory.
func (in *inventory) nameHosts() error {
	places, names, counts := map[[4]string]string{}, map[string]string{}, map[string]int{}
	for i := range in.hosts {
		e := &in.hosts[i]
		e.dir = path.Clean(strings.TrimPrefix(e.dir+"/", "~/")) // An SSH session starts in the home directory.
		counts[e.host]++
		if counts[e.host] > 1 {
			e.name = cmp.Or(e.name, fmt.Sprint(e.host, "-", counts[e.host]))
		}
		e.name = cmp.Or(e.name, e.host)
		place := [4]string{e.host, cmp.Or(e.port, defaultPort), e.user, e.dir}
		if other := places[place]; other != "" {
			return fmt.Errorf("%s: %s is listed at %s too; keep one, or give each a directory of its own",
				e.origin, e.host, other)
		} else if other := names[e.name]; other != "" {
			return fmt.Errorf("%s: the name %s is taken at %s; give it another", e.origin, e.name, other)
		}
		places[place], names[e.name] = e.origin, e.origin
	}
	return nil
}

// mapping hands each value of a YAML mapping to the field for its key. A dash in a key is read as an underscore.
func (r reader) mapping(node *yaml.Node, fields map[string]field) error {
	if node.Kind != yaml.MappingNode && node.Tag != "!!null" {
		return r.fail(node.Line, "expected lines of the form key: value")
	}
	entries, err := yamlfile.KnownEntries(node, slices.Sorted(maps.Keys(fields)), underscored)
	if bad, ok := errors.AsType[*yamlfile.KeyError](err); ok {
		return r.fail(bad.Line, "%v", bad)
	}
	for _, entry := range entries {
		if err := fields[entry.Name](entry.Value); errors.As(err, new(locatedError)) {
			return err
		} else if err != nil {
			return r.fail(entry.Line, "%s: %v", entry.Key, err)
		}
	}
	return nil
}

func underscored(name string) string { return strings.ReplaceAll(name, "-", "_") }

// hostFields returns the fields of a host in Assay's own format. They store their values in e.
func (r reader) hostFields(e *entry) map[string]field {
	fields := map[string]field{
		"host":         checked(&e.host, checkHost),
		"name":         checked(&e.name, nil),
		"port":         port(&e.port),
		"user":         checked(&e.user, nil),
		"dir":          checked(&e.dir, checkDir),
		"key_file":     r.localPath(&e.keyFile),
		"password":     password(&e.password),
		"password_env": checked(&e.passwordEnv, nil),
		"host_key":     checked(&e.hostKey, checkFingerprint),
		"https_proxy":  checked(&e.proxy, checkProxy),
		"roles":        roleList(&e.roles),
		"referee":      boolean(&e.referee),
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

// workersJSONFields returns the fields of a host in a workers.json, the file that parameter-server scripts use. They
// store their values in e.
func (reader) workersJSONFields(e *entry) map[string]field {
	return map[string]field{
		"host_ip":  checked(&e.host, checkHost),
		"ssh_port": port(&e.port),
		"ssh_usr":  checked(&e.user, nil),
		"ssh_psw":  password(&e.password),
		"work_dir": func(value *yaml.Node) error {
			var parent string // This folder has other files already, so Assay gets a folder inside it.
			err := checked(&parent, checkDir)(value)
			e.dir = path.Join(parent, "assay")
			return err
		},
	}
}

// roleFields returns a field for each flag of a role that an inventory may set. The fields store their values in into.
func (r reader) roleFields(role string, into settings) map[string]field {
	fields := map[string]field{}
	for name, check := range r.flags(role) {
		if name == "credentials" || name == "coordinator" { // The roll-out sets these from the cluster's files.
			continue
		}
		fields[underscored(name)] = func(value *yaml.Node) error {
			into[name] = flatten(value)
			switch {
			case value.Tag == "!!null":
				return errors.New("has no value; give it one, or leave it out")
			case name == "join":
				return checkJoin(value.Value)
			case name == "metrics-listen":
				if _, port, err := net.SplitHostPort(value.Value); err != nil || checkPort(port) != nil {
					return errors.New("must be HOST:PORT or :PORT, " +
						"since the roll-out asks there whether the process is up")
				}
			}
			return check(value)
		}
	}
	return fields
}
