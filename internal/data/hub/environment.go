package hub

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A repository is one model's place on the Hub and in the cache.
type repository struct {
	Config
	name     string // OWNER/NAME
	endpoint *url.URL
	token    string // the user's token for the Hub, or ""
	cache    string // the cache's top folder, which all models share
}

// newRepository finds a model's place from the variables and the token file that huggingface_hub also reads.
func newRepository(name string, c Config) (*repository, error) {
	endpoint, err := url.Parse(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return nil, fmt.Errorf("HF_ENDPOINT must be an https or http URL, or be unset, to download %s", name)
	}
	home := os.Getenv("HF_HOME")
	if home == "" {
		user, err := os.UserHomeDir()
		if err != nil {
			return nil, fmt.Errorf("%w; set HF_HOME to a folder for downloaded models", err)
		}
		home = filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(user, ".cache")), "huggingface")
	}
	r := &repository{
		Config: c, name: name, endpoint: endpoint,
		cache: cmp.Or(os.Getenv("HF_HUB_CACHE"), filepath.Join(home, "hub")),
	}
	// Without TLS, anyone on the network could read the token.
	if endpoint.Scheme == "https" || net.ParseIP(endpoint.Hostname()).IsLoopback() {
		stored, _ := os.ReadFile(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))) // It is optional.
		r.token = strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), string(stored)))
	}
	return r, nil
}

// isOffline reports whether the user has forbidden requests to the Hub.
func isOffline() bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(os.Getenv("HF_HUB_OFFLINE")))
}

// folderName returns the name of the model's folder in the cache.
func (r *repository) folderName() string { return "models--" + strings.ReplaceAll(r.name, "/", "--") }

// path returns a path in one section of the model's folder in the cache: blobs, refs or snapshots.
func (r *repository) path(section, name string) string {
	return filepath.Join(r.cache, r.folderName(), section, name)
}

func (r *repository) note(format string, args ...any) {
	if r.Note != nil {
		r.Note(format, args...)
	}
}
