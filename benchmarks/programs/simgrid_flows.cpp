// Runs a list of flows in SimGrid's max-min model, and prints the CPU time of the simulation.
// It reads what benchmarks/predicting.py writes, and writes each flow's finish as a double.
#include <simgrid/s4u.hpp>

#include <cmath>
#include <ctime>
#include <fstream>

namespace sg = simgrid::s4u;

struct Flow {
    int route, waiting;
    double start, bytes, finish = NAN;
    std::vector<int> followers;
    sg::CommPtr comm;
};

int main(int argc, char **argv) {
    sg::Engine engine(&argc, argv);
    for (auto option : {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0",
                        "surf/precision:1e-12", "maxmin/precision:1e-9"})
        sg::Engine::set_config(option);
    std::ifstream input(argv[1]);
    size_t host_count, link_count, route_count, flow_count, count;
    double until, capacity;
    input >> host_count >> link_count >> route_count >> flow_count >> until;

    auto *zone = sg::create_full_zone("cluster");
    std::vector<sg::Host *> hosts;
    std::vector<sg::Link *> links;
    std::vector<std::pair<sg::Host *, sg::Host *>> routes;
    while (hosts.size() < host_count)
        hosts.push_back(zone->create_host("h" + std::to_string(hosts.size()), 1e9)->seal());
    while (links.size() < link_count && input >> capacity)
        links.push_back(zone->create_link("l" + std::to_string(links.size()), capacity)->seal());
    for (size_t from, to, link; routes.size() < route_count && input >> from >> to >> count;) {
        std::vector<sg::LinkInRoute> path;
        while (count-- && input >> link) path.emplace_back(links[link]);
        zone->add_route(hosts[from]->get_netpoint(), hosts[to]->get_netpoint(), nullptr, nullptr,
                        path, false);
        routes.emplace_back(hosts[from], hosts[to]);
    }
    zone->seal();
    std::vector<Flow> flows(flow_count);
    std::vector<Flow *> roots;  // In order of their starts.
    for (auto &flow : flows) {
        input >> flow.route >> flow.start >> flow.bytes >> flow.waiting >> count;
        flow.followers.resize(count);
        for (int &follower : flow.followers) input >> follower;
        if (!flow.waiting) roots.push_back(&flow);
    }

    auto begin = [&](Flow &flow) {
        auto [from, to] = routes[flow.route];
        flow.comm = sg::Comm::sendto_init(from, to)->set_payload_size(flow.bytes);
        flow.comm->set_data(&flow);
        flow.comm->start();
    };
    sg::Activity::on_completion_cb([&](sg::Activity const &activity) {
        auto *flow = static_cast<sg::Comm const &>(activity).get_data<Flow>();
        flow->finish = sg::Engine::get_clock();
        for (int follower : flow->followers)
            if (!--flows[follower].waiting) begin(flows[follower]);
    });
    auto reach = [&](double moment) {  // SimGrid may return up to 10 µs early.
        while (sg::Engine::get_clock() < moment - 1e-12) engine.run_until(moment);
    };
    auto began = std::clock();
    for (auto *flow : roots) {
        if (flow->start > until) break;
        reach(flow->start);
        begin(*flow);
    }
    reach(until);
    std::printf("seconds %.6f\n", double(std::clock() - began) / CLOCKS_PER_SEC);

    std::ofstream output(argv[2], std::ios::binary);
    for (auto &flow : flows) output.write(reinterpret_cast<char *>(&flow.finish), sizeof(double));
    output.close();
    std::fflush(stdout);
    std::_Exit(0);  // Flows may still be under way.
}
