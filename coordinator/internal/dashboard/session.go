package dashboard

import (
	"context"
	"encoding/json"
	"image/png"
	"net/http"
	"strings"
	"time"

	"github.com/boombuler/barcode"
	"github.com/boombuler/barcode/qr"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A session is a token of its own, in a cookie. So any coordinator takes it, and signing out ends it for good.
// It also ends when the token that signed in is revoked.
const sessionLife = 12 * time.Hour

// cookie has a name that browsers keep to one host, wherever they allow that. Beyond loopback the page is under
// TLS: its own, or a proxy's.
func cookie(r *http.Request, value string, life time.Duration) *http.Cookie {
	c := &http.Cookie{Name: "assay", Value: value, Path: "/", MaxAge: int(life.Seconds()), HttpOnly: true, SameSite: http.SameSiteStrictMode}
	if _, onLoopback := web.HostOf(r); r.TLS != nil || !onLoopback {
		c.Name, c.Secure = "__Host-assay", true
	}
	return c
}

func sessionToken(r *http.Request) (secret.Secret, error) {
	c, err := r.Cookie(cookie(r, "", 0).Name)
	if err != nil {
		return secret.Secret{}, err
	}
	return secret.Parse(secret.Token, c.Value)
}

func bearer(token secret.Secret) string { return "Bearer " + token.Reveal() }

func authorization(r *http.Request) string {
	if header := r.Header.Get("Authorization"); header != "" {
		return strings.Map(func(c rune) rune { return min(max(c, ' '), '~') }, header) // gRPC carries no other
	} else if token, err := sessionToken(r); err == nil {
		return bearer(token)
	}
	return ""
}

type sessionJSON struct {
	Secured bool   `json:"secured"`
	Account string `json:"account"` // empty unless one is signed in
	Admin   bool   `json:"admin"`
	Join    string `json:"join"`
}

func (s *server) describeSession(ctx context.Context) (any, error) {
	account, err := s.account(ctx)
	if status.Code(err) == codes.Unauthenticated {
		return sessionJSON{Secured: true}, nil
	}
	return sessionJSON{s.Secured, account.GetName(), account.GetAdmin(), s.Join()}, err
}

func (s *server) session(_ http.ResponseWriter, r *http.Request) (any, error) {
	return s.describeSession(visit(r, authorization(r)))
}

func (s *server) signIn(w http.ResponseWriter, r *http.Request) (any, error) {
	var given struct{ Token string }
	body, err := web.Body(w, r)
	if err != nil || json.Unmarshal(body, &given) != nil {
		return nil, invalid(`the request must be {"token": "..."}`)
	} else if !s.Secured {
		return s.session(w, r)
	}
	token, err := secret.Parse(secret.Token, strings.TrimSpace(given.Token))
	if err != nil {
		return nil, invalid("token: %v", err)
	}
	ctx := visit(r, bearer(token))
	request := &assayv1.CreateTokenRequest{Label: "dashboard", Lifetime: durationpb.New(sessionLife), Session: true}
	made, err := assayv1.NewAccountServiceClient(s.Conn).CreateToken(ctx, request)
	if err != nil {
		return nil, err
	}
	http.SetCookie(w, cookie(r, made.GetSecret(), sessionLife))
	return s.describeSession(ctx)
}

func (s *server) signOut(w http.ResponseWriter, r *http.Request) (any, error) {
	if token, err := sessionToken(r); err == nil && s.Secured {
		_, err := assayv1.NewAccountServiceClient(s.Conn).RevokeToken(visit(r, bearer(token)), &assayv1.RevokeTokenRequest{Id: token.ID})
		if err != nil && status.Code(err) != codes.Unauthenticated {
			return nil, err
		}
	}
	http.SetCookie(w, cookie(r, "", -time.Second))
	return sessionJSON{Secured: s.Secured}, nil
}

// depositCode takes the address from the wallet, and never from the request.
func (s *server) depositCode(w http.ResponseWriter, r *http.Request) (any, error) {
	wallet, err := assayv1.NewWalletServiceClient(s.Conn).GetWallet(visit(r, authorization(r)), &assayv1.GetWalletRequest{})
	if err != nil {
		return nil, err
	} else if wallet.GetDepositAddress() == "" {
		return nil, status.Error(codes.NotFound, "the account has no deposit address")
	}
	code, err := qr.Encode("monero:"+wallet.GetDepositAddress(), qr.M, qr.Auto)
	if err == nil {
		code, err = barcode.Scale(code, 8*code.Bounds().Dx(), 8*code.Bounds().Dy())
	}
	if err != nil {
		return nil, err
	}
	w.Header().Set("Content-Type", "image/png")
	return nil, png.Encode(w, code)
}
