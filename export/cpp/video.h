// Following faces through a video, and drawing their contours, with any runtime.
#pragma once
#include <cstdio>
#include <filesystem>
#include <opencv2/imgproc.hpp>
#include <opencv2/videoio.hpp>
#include <stdexcept>
#include <string>
#include <vector>

using Points = std::vector<cv::Point2f>;  // of all faces, one after another

constexpr int SEARCH_EVERY = 15;  // frames between searches for new faces

// Of the 68 points: the jaw, brows and nose, then the eyes and lips.
constexpr struct {
    int first, last;
    bool closed;
} CONTOURS[] = {{0, 16, false}, {17, 21, false}, {22, 26, false}, {27, 30, false}, {31, 35, false},
                {36, 41, true}, {42, 47, true},  {48, 59, true},  {60, 67, true}};

inline void draw(cv::Mat& frame, const Points& points, int each) {
    const cv::Scalar green(128, 255, 0);
    constexpr int SHIFT = 4;  // OpenCV takes sub-pixel positions as whole numbers with this many fractional bits
    for (size_t start = 0; start < points.size(); start += each) {
        std::vector<cv::Point> face;
        for (int i = 0; i < each; ++i) face.push_back(points[start + i] * (1 << SHIFT));
        int width = 1 + (cv::boundingRect(face).width >> SHIFT) / 200;
        if (each != 68) {
            for (cv::Point point : face) cv::circle(frame, point, width << SHIFT, green, -1, cv::LINE_AA, SHIFT);
            continue;
        }
        for (auto [first, last, closed] : CONTOURS) {
            std::vector<cv::Point> line(face.begin() + first, face.begin() + last + 1);
            cv::polylines(frame, line, closed, green, width, cv::LINE_AA, SHIFT);
        }
    }
}

// `find(frame)` runs the pipeline, and `follow(frame, previous)` the other file. A face has `each` points.
template <typename Find, typename Follow>
void follow_video(const std::string& source, const std::string& output, int each, Find find, Follow follow) {
    if (std::filesystem::exists(output)) throw std::runtime_error(output + " exists; give another name");
    cv::VideoCapture video(source);
    cv::Mat frame;
    if (!video.read(frame)) throw std::runtime_error("cannot read the video " + source);
    cv::VideoWriter writer(output, cv::VideoWriter::fourcc('m', 'p', '4', 'v'), video.get(cv::CAP_PROP_FPS),
                           frame.size());
    if (!writer.isOpened()) throw std::runtime_error("cannot write " + output);

    Points points;
    int index = 0;
    do {
        size_t before = points.size();
        if (before) points = follow(frame, points);
        if (points.empty() || points.size() < before || index % SEARCH_EVERY == 0) {
            Points found = find(frame);
            if (found.size() > points.size()) points = found;
        }
        for (int i = 0; i < int(points.size()); ++i)
            std::printf("%d %d %.2f %.2f\n", index, i / each, points[i].x, points[i].y);
        draw(frame, points, each);
        writer.write(frame);
        ++index;
    } while (video.read(frame));
}
