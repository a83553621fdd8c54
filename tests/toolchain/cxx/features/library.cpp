#include <filesystem>
#include <fstream>
#include <future>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <thread>

#include "check.h"

namespace fs = std::filesystem;

static void streams()
{
    std::stringstream text;
    text << std::hex << 255 << ' ' << std::fixed << std::setprecision(2) << 2.5L;
    CHECK(text.str() == "ff 2.50");
    int number;
    double real;
    CHECK(text >> number >> real && number == 255 && real == 2.5);
    try {
        CHECK(!std::stoi("none"));
    } catch (const std::invalid_argument &) {
    }
}

static void files()
{
    fs::create_directories("a/b");
    std::ofstream("a/b/first") << "one line\n";
    fs::copy_file("a/b/first", "a/second");
    fs::rename("a/second", "a/third");
    std::string line;
    CHECK(std::getline(std::ifstream("a/third"), line) && line == "one line");
    std::uintmax_t total = 0;
    for (const auto &entry : fs::recursive_directory_iterator("a"))
        total += entry.is_regular_file() ? entry.file_size() : 100;
    CHECK(total == 118 && fs::canonical("a/b/../third").filename() == "third");
    CHECK(fs::remove_all("a") == 4);
    try {
        CHECK(!fs::file_size("a"));
    } catch (const fs::filesystem_error &error) {
        CHECK(error.code() == std::errc::no_such_file_or_directory && error.path1() == "a");
    }
}

static void threads()
{
    std::promise<int> promise;
    std::future<int> future = promise.get_future();
    std::thread thread([&] { promise.set_exception(std::make_exception_ptr(5)); });
    try {
        CHECK(future.get() < 0);
    } catch (int value) {
        CHECK(value == 5);
    }
    thread.join();
}

int main()
{
    streams();
    files();
    threads();
    std::cout << "ok" << std::endl;
}
