// The parts of the library that take gcc longest to compile.
#include <algorithm>
#include <any>
#include <atomic>
#include <barrier>
#include <charconv>
#include <chrono>
#include <complex>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory_resource>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <ranges>
#include <regex>
#include <shared_mutex>
#include <thread>
#include <unordered_map>
#include <valarray>
#include <variant>
#include <vector>
#if __has_include(<format>)
#include <format>
#endif

#include "check.h"

template <class Error, class Body> static bool throws(Body body)
{
    try {
        body();
    } catch (const Error &) {
        return true;
    }
    return false;
}

static void containers()
{
    std::pmr::monotonic_buffer_resource pool;
    std::pmr::vector<int> numbers(1000, &pool);
    std::iota(numbers.begin(), numbers.end(), 0);
    std::shuffle(numbers.begin(), numbers.end(), std::mt19937(std::random_device()()));
    std::sort(numbers.begin(), numbers.end());
    CHECK(std::ranges::equal(numbers, std::views::iota(0, 1000)));
    std::unordered_map<std::string, std::map<int, int>> nested{{"a", {{1, 2}}}};
    CHECK(nested.at("a").at(1) == 2 && throws<std::out_of_range>([&] { nested.at("b"); }));
    CHECK(throws<std::bad_any_cast>([] { (void)std::any_cast<int>(std::any(1.0)); }));
    CHECK(throws<std::bad_optional_access>([] { (void)std::optional<int>().value(); }));
    CHECK(throws<std::bad_variant_access>([] { (void)std::get<1>(std::variant<int, char>()); }));
    CHECK(throws<std::bad_function_call>(std::function<void()>()));
    CHECK(std::valarray<int>(2, 5).sum() == 10 && std::abs(std::complex<double>(3, 4)) == 5);
}

static void text()
{
    CHECK(std::regex_replace("a12b", std::regex("[0-9]+"), "-") == "a-b");
    CHECK(throws<std::regex_error>([] { std::regex("("); }));
    char digits[32] = "";
    std::to_chars(digits, digits + 31, 0.1);
    CHECK(std::string(digits) == "0.1");
#if __has_include(<format>)
    CHECK(std::format("{:>4}{:.1f}", 7, 0.25) == "   70.2");
#endif
}

static void threads()
{
    std::shared_mutex shared;
    std::barrier<> barrier(3);
    std::once_flag once;
    std::atomic<int> total = 0;
    std::vector<std::thread> workers;
    for (int count = 0; count < 3; count++)
        workers.emplace_back([&] {
            std::shared_lock lock(shared);
            barrier.arrive_and_wait();
            std::call_once(once, [&] { total += 10; });
            total++;
            total.notify_all();
        });
    for (int seen; (seen = total) != 13;)
        total.wait(seen);
    for (auto &each : workers)
        each.join();
    std::mutex mutex;
    std::unique_lock lock(mutex);
    auto never = [] { return false; };
    CHECK(!std::condition_variable().wait_for(lock, std::chrono::milliseconds(1), never));
}

int main()
{
    containers();
    text();
    threads();
    puts("ok");
}
