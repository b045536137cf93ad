package sshdeploy

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/assay/assay/internal/sys/yamlfile"
	"github.com/assay/assay/internal/wire/client"
)

// flatten copies the YAML value of a flag without its comments and anchors, so that the copy can go into another file.
func flatten(node *yaml.Node) *yaml.Node {
	flat := &yaml.Node{Kind: node.Kind, Value: node.Value}
	for _, item := range node.Content {
		flat.Content = append(flat.Content, scalar(yamlfile.Follow(item).Value))
	}
	return flat
}

// password returns a field that stores a scalar's text exactly as it is written, with any spaces and leading zeros.
func password(into *string) field {
	return func(value *yaml.Node) error {
		if value.Kind != yaml.ScalarNode || !strings.HasPrefix(value.Tag, "!!") {
			return errors.New("must be one value; put it in quotes")
		} else if value.Tag != "!!null" {
			*into = value.Value
		}
		return nil
	}
}

// checked returns a field that stores one trimmed line of text, and then calls check unless check is nil. An empty
// value leaves the default in place.
func checked(into *string, check func(string) error) field {
	return func(value *yaml.Node) error {
		var text string
		err := password(&text)(value)
		text = strings.TrimSpace(text)
		if err != nil || text == "" {
			return err
		} else if strings.ContainsFunc(text, unicode.IsControl) {
			return errors.New("has a line break or a control character; retype it")
		}
		*into = text
		if check != nil {
			return check(text)
		}
		return nil
	}
}

// port returns a field that stores a port number. It also accepts 22.0, which is how an exported table may write 22.
func port(into *string) field {
	return checked(into, func(text string) error {
		*into = strings.TrimSuffix(text, ".0")
		return checkPort(*into)
	})
}

// boolean returns a field that stores true or false.
func boolean(into *bool) field {
	return func(value *yaml.Node) error {
		if value.Tag != "!!bool" {
			return errors.New("must be true or false")
		}
		return value.Decode(into)
	}
}

// localPath returns a field that stores a path on this machine. The path may start with ~/, and a relative path is
// taken from the inventory's directory.
func (r reader) localPath(into *string) field {
	return checked(into, func(text string) error {
		if rest, atHome := strings.CutPrefix(text, "~/"); atHome {
			home, err := os.UserHomeDir()
			*into = filepath.Join(home, rest)
			return err
		} else if !filepath.IsAbs(text) {
			*into = filepath.Join(filepath.Dir(r.path), text)
		}
		return nil
	})
}

// roleList returns a field that stores one role or a list of distinct roles.
func roleList(into *[]string) field {
	return func(value *yaml.Node) error {
		items := value.Content
		if value.Kind != yaml.SequenceNode || len(items) == 0 {
			items = []*yaml.Node{value}
		}
		*into = nil
		for _, item := range items {
			role := yamlfile.Follow(item).Value
			if !slices.Contains(allRoles, role) {
				return fmt.Errorf("%q is not a role; list some of [%s]", role, strings.Join(allRoles, ", "))
			} else if slices.Contains(*into, role) {
				return fmt.Errorf("%s is given twice; for a second one, list the host again with another dir", role)
			}
			*into = append(*into, role)
		}
		return nil
	}
}

var (
	hostName    = regexp.MustCompile(`^\w[\w.-]*$`)
	fingerprint = regexp.MustCompile(`^SHA256:[A-Za-z0-9+/]{43}$`)
)

func checkHost(text string) error {
	if net.ParseIP(text) == nil && !hostName.MatchString(text) {
		return errors.New("must be a host's name or IP address alone; the user and the port have keys of their own")
	}
	return nil
}

func checkPort(text string) error {
	if port, err := strconv.ParseUint(text, 10, 16); err != nil || port == 0 {
		return errors.New("must be a whole number from 1 to 65535")
	}
	return nil
}

func checkDir(text string) error {
	if strings.Contains(text, "$") || text[0] == '~' && !strings.HasPrefix(text+"/", "~/") {
		return errors.New("no shell expands it; give a full path, or one within the user's home")
	}
	return nil
}

func checkFingerprint(text string) error {
	if !fingerprint.MatchString(text) {
		return errors.New("must be a fingerprint as ssh-keygen -l prints it: SHA256: and 43 characters")
	}
	return nil
}

// checkProxy checks the URL of an HTTP proxy. Its error does not quote that URL, which may hold a password.
func checkProxy(text string) error {
	proxy, err := url.Parse(text)
	if err != nil || proxy.Scheme != "http" || proxy.Hostname() == "" {
		return errors.New("must be http://HOST:PORT or http://USER:PASSWORD@HOST:PORT")
	}
	return nil
}

func checkJoin(text string) error {
	_, err := client.ParseJoin(text)
	return err
}
