package sshdeploy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kevinburke/ssh_config"
)

// unsupportedKeywords change the route to a host in a way that a roll-out cannot follow. A host that has one of them
// is refused, because connecting directly might reach another machine, or bypass the user's bastion.
var unsupportedKeywords = []string{"ProxyJump", "ProxyCommand", "CanonicalizeHostname"}

// supportedKeywords are the keywords of the SSH configuration that a roll-out follows. StrictHostKeyChecking is not
// among them, so no configuration makes a roll-out trust an unknown host key.
var supportedKeywords = []string{"HostName", "Port", "User", "IdentityFile", "UserKnownHostsFile", "HostKeyAlias"}

// An sshConfig is a user's OpenSSH configuration file, with the files that it includes.
type sshConfig struct {
	path   string
	parsed *ssh_config.Config
}

// inSSHDir returns the path of a file in the user's ~/.ssh.
func inSSHDir(name string) string {
	home, _ := os.UserHomeDir() // A user without a home directory has none of these files.
	return filepath.Join(home, ".ssh", name)
}

// readSSHConfig reads the OpenSSH configuration file at path. The path "none" gives an empty configuration, and an
// empty path stands for ~/.ssh/config, which need not exist.
func readSSHConfig(path string) (sshConfig, error) {
	c := sshConfig{path: cmp.Or(path, inSSHDir("config")), parsed: new(ssh_config.Config)}
	if path == "none" {
		return c, nil
	}
	parsed, err := parseSSHConfig(c.path)
	if path == "" && errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return c, fmt.Errorf("%w; give --ssh-config another file, or none to go by the inventory alone", err)
	}
	c.parsed = parsed
	return c, nil
}

// parseSSHConfig parses one configuration file. It refuses a file in which the library would apply a keyword that
// matters to other hosts than OpenSSH does, and it checks the included files in the same way.
func parseSSHConfig(path string) (*ssh_config.Config, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	parsed, err := ssh_config.DecodeBytes(append(text, '\n'))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, block := range parsed.Hosts {
		for _, node := range block.Nodes {
			if affectsLogin(node) && !matchesLikeOpenSSH(block) {
				return nil, fmt.Errorf("%s:%d: assay deploy cannot tell which hosts this line is for, "+
					"since it follows only Host lines with patterns that are unquoted and set apart by spaces",
					path, node.Pos().Line)
			}
			if include, isInclude := node.(*ssh_config.Include); isInclude {
				err = cmp.Or(err, checkIncluded(path, include))
			}
		}
	}
	return parsed, err
}

// affectsLogin reports whether a line of the configuration can change how a roll-out logs in to a host.
func affectsLogin(node ssh_config.Node) bool {
	if setting, isSetting := node.(*ssh_config.KV); isSetting {
		isKey := func(keyword string) bool { return strings.EqualFold(keyword, setting.Key) }
		return slices.ContainsFunc(slices.Concat(supportedKeywords, unsupportedKeywords), isKey)
	}
	_, isInclude := node.(*ssh_config.Include)
	return isInclude
}

var matchHostLine = regexp.MustCompile(`(?i)^\s*Match[ =]+host\b`)

// matchesLikeOpenSSH reports whether the library applies a block to the same hosts as OpenSSH does. The library takes
// "Match host" for a Host line, and knows neither quotes nor tabs in a list of patterns.
func matchesLikeOpenSSH(block *ssh_config.Host) bool {
	isMisread := func(p *ssh_config.Pattern) bool {
		return strings.ContainsAny(strings.TrimSpace(p.String()), "\"\t")
	}
	return !matchHostLine.MatchString(block.String()) && !slices.ContainsFunc(block.Patterns, isMisread)
}

// checkIncluded runs parseSSHConfig on each file that an Include line of the file at path names. The library has
// already read those files and refused any cycle, but does not expose their blocks.
func checkIncluded(path string, include *ssh_config.Include) error {
	line, _, _ := strings.Cut(include.String(), "#")
	if strings.ContainsAny(strings.TrimSpace(line), "\"\t$%") {
		return fmt.Errorf("%s:%d: assay deploy follows an Include only with plain paths that are set apart by spaces",
			path, include.Pos().Line)
	}
	home := os.Getenv("HOME")
	if me, err := user.Current(); err == nil {
		home = me.HomeDir // The library looks for included files here, whatever $HOME says.
	}
	for _, pattern := range strings.Fields(line)[1:] {
		if rest, atHome := strings.CutPrefix(pattern, "~/"); atHome {
			pattern = filepath.Join(home, rest)
		} else if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(home, ".ssh", pattern)
		}
		files, _ := filepath.Glob(pattern) // The library has accepted the pattern.
		for _, file := range files {
			if _, err := parseSSHConfig(file); err != nil {
				return err
			}
		}
	}
	return nil
}

// loginFor combines a host's entry in the inventory with the SSH configuration for the host's name. The inventory's
// values win, and so does knownHostsFile unless it is empty.
func (c sshConfig) loginFor(e entry, knownHostsFile string) (login, error) {
	get := func(keyword string) string {
		value, _ := c.parsed.Get(e.host, keyword) // Get fails only for a kind of line that the parser never makes.
		return value
	}
	var localUser string
	if me, err := user.Current(); err == nil {
		localUser = me.Username
	}
	l := login{
		host:    cmp.Or(strings.NewReplacer("%h", e.host, "%%", "%").Replace(get("HostName")), e.host),
		port:    cmp.Or(e.port, get("Port"), defaultPort),
		user:    cmp.Or(e.user, get("User"), localUser),
		keyFile: e.keyFile, password: e.password, passwordEnv: e.passwordEnv,
		hostKey: e.hostKey, origin: e.origin, hostKeyAlias: get("HostKeyAlias"),
	}
	for _, keyword := range unsupportedKeywords {
		if value := strings.ToLower(get(keyword)); value != "" && value != "none" && value != "no" {
			return l, fmt.Errorf("%s sets %s for it, which assay deploy does not support; run assay deploy on a "+
				"machine that reaches it directly, or give --ssh-config none to connect directly from here",
				c.path, keyword)
		}
	}
	if err := checkPort(l.port); err != nil {
		return l, fmt.Errorf("the host's Port in %s %w", c.path, err)
	}

	identityFiles, _ := c.parsed.GetAll(e.host, "IdentityFile") // GetAll fails only where Get does.
	for _, path := range identityFiles {
		l.identityFiles = append(l.identityFiles, l.expandPath(path, e.host, localUser))
	}
	for path := range strings.FieldsSeq(get("UserKnownHostsFile")) {
		// These two values go with turning the check of host keys off, so the usual file is used in their place.
		if path != "none" && path != "/dev/null" {
			l.knownHostsFiles = append(l.knownHostsFiles, l.expandPath(strings.Trim(path, `"`), e.host, localUser))
		}
	}
	if knownHostsFile != "" || len(l.knownHostsFiles) == 0 {
		l.knownHostsFiles = []string{cmp.Or(knownHostsFile, inSSHDir("known_hosts"))}
	}
	return l, nil
}

// expandPath replaces a leading ~ and OpenSSH's common % tokens in a path from the SSH configuration. alias is the
// host's name as the inventory gives it.
func (l login) expandPath(path, alias, localUser string) string {
	if rest, atHome := strings.CutPrefix(path, "~/"); atHome {
		path = "%d/" + rest
	}
	home, _ := os.UserHomeDir() // A user without a home directory has no file there.
	tokens := strings.NewReplacer(
		"%%", "%", "%d", home, "%h", l.host, "%n", alias, "%p", l.port, "%r", l.user, "%u", localUser)
	return tokens.Replace(path)
}
