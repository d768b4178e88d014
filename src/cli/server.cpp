#include "cli/server.h"

#include <httplib.h>

#include <csignal>
#include <numeric>

#include "source/file.h"
#include "view/page.h"

namespace tensorblame::cli {
namespace {

/// Any port will do, since ssh may forward another. A name that only resolves to us will not.
bool is_loopback(std::string_view host) {
  const std::size_t colon = host.rfind(':');
  if (colon != host.npos && parse_integer(host.substr(colon + 1))) host = host.substr(0, colon);
  return host == "127.0.0.1" || to_lower(host) == "localhost" || host == "[::1]";
}

bool equal_in_constant_time(std::string_view a, std::string_view b) {
  return a.size() == b.size() && std::transform_reduce(a.begin(), a.end(), b.begin(), 0,
                                                       std::bit_or(), std::bit_xor()) == 0;
}

/// A mistake in a rule or filter is an answer like any other, and no failure of the request.
std::string answer_or_error(view::Subject& subject, const view::Query& query) {
  try {
    return subject.answer(query);
  } catch (const std::exception& error) {
    JsonWriter json;
    json.object([&] { json.field("error", std::string_view(error.what())); });
    return json.str();
  }
}

}  // namespace

void serve(view::Subject& subject, int port,
           const std::function<void(const std::string&)>& announce) {
  std::signal(SIGPIPE, SIG_IGN);
  const std::string token = view::random_token();
  httplib::Server server;
  server.set_tcp_nodelay(true).set_payload_max_length(0);
  // The library's default would let another user's process share the port.
  server.set_socket_options([](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server.set_default_headers({{"Cache-Control", "no-store"},
                              {"Referrer-Policy", "no-referrer"},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Content-Security-Policy", "frame-ancestors 'none'"}});
  server.set_pre_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    if (is_loopback(request.get_header_value("Host")) &&
        equal_in_constant_time(request.get_param_value("token"), token))
      return httplib::Server::HandlerResponse::Unhandled;
    response.status = httplib::Forbidden_403;
    response.set_content("Open the whole address that `tensorblame view` printed.\n", "text/plain");
    return httplib::Server::HandlerResponse::Handled;
  });
  server.Get("/", [](const httplib::Request& /*request*/, httplib::Response& response) {
    response.set_content(view::served_page(), "text/html; charset=utf-8");
  });
  server.Get("/api/:topic", [&](const httplib::Request& request, httplib::Response& response) {
    const view::Query query{request.path_params.at("topic"),
                            {request.params.begin(), request.params.end()}};
    response.set_content(answer_or_error(subject, query), "application/json");
  });
  const std::string address = "127.0.0.1";
  const int bound = port == 0                            ? server.bind_to_any_port(address)
                    : server.bind_to_port(address, port) ? port
                                                         : -1;
  if (bound < 0) throw_system_error("listen on", fmt::format("{}:{}", address, port));
  announce(fmt::format("http://{}:{}/?token={}", address, bound, token));
  server.listen_after_bind();
}

}  // namespace tensorblame::cli
