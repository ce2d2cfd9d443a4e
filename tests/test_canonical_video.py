"""The canonical video, checked with the real ffmpeg."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from egoveil.transforms import encode
from tests.tools import ffmpeg, ffprobe, process, read_frames, read_sound

BITS = 10
COLOURS = [(200, 40, 40), (40, 180, 60), (50, 60, 200), (128, 128, 128), (20, 20, 20), (235,) * 3]


def canonical(source, tmp_path, **options):
    dataset, record = process(source, tmp_path / "dataset", **options)
    return Path(dataset.url(record.render.video_path))


def numbered(path, count, rate, options):
    """Each frame shows its number as black and white bars."""
    bits = (np.arange(count)[:, None] >> np.arange(BITS)) & 1
    frames = np.repeat(np.repeat(bits * 255, 16, axis=1)[:, None], 48, axis=1).astype(np.uint8)
    raw = f"-f rawvideo -pix_fmt gray -s {16 * BITS}x48 -r {rate} -i -"
    ffmpeg(raw, options, [path], stdin=frames.tobytes())


def numbers_in(path):
    return ((read_frames(path)[:, 24, 8::16] > 128) << np.arange(BITS)).sum(axis=1)


def frame_times_s(path):
    frames = ffprobe(path, select_streams="v:0", show_entries="frame=best_effort_timestamp_time")
    times = np.array([float(frame["best_effort_timestamp_time"]) for frame in frames["frames"]])
    return times - times[0]


def chart(path, options, size=(192, 96)):
    rgb = cv2.resize(np.uint8(COLOURS).reshape(2, 3, 3), size, interpolation=cv2.INTER_NEAREST)
    raw = "-f rawvideo -pix_fmt rgb24 -s {}x{} -r 30 -i -".format(*size)
    ffmpeg(raw, options, [path], stdin=rgb.tobytes() * 4)
    return rgb


def patches(rgb):
    height, width = rgb.shape[:2]
    return rgb[height // 4 :: height // 2, width // 6 :: width // 3].reshape(-1, 3).astype(int)


X264 = "-c:v libx264 -preset veryfast -pix_fmt yuv420p -g 40"
X265 = "-c:v libx265 -preset ultrafast -pix_fmt yuv420p -x265-params log-level=error:keyint=40"
UNEVEN = "-vf select='lt(mod(n*n,7),3)*not(between(n,200,290))+eq(n,0)' -vsync vfr"


@pytest.mark.parametrize(
    ("name", "rate", "count", "options"),
    [
        ("film.mp4", "24000/1001", 220, X264),
        ("pal.mov", "25", 225, X264),
        ("fifty.mkv", "50", 450, X264),
        ("ntsc.mp4", "60000/1001", 540, X264),
        ("fast.mp4", "120", 1020, X264),
        ("slow.mp4", "2", 18, X264),
        ("uneven.mp4", "60", 540, f"{UNEVEN} {X264}"),
        ("open-gop.mp4", "50", 450, X265),
        ("vp9.webm", "25", 225, "-c:v libvpx-vp9 -deadline realtime -pix_fmt yuv420p -g 40"),
        ("mjpeg.avi", "25", 225, "-c:v mjpeg -pix_fmt yuvj422p"),
        ("b-frames.avi", "25", 225, X264),
        ("stream.mts", "25", 225, f"{X264} -f mpegts"),
        ("late.mp4", "25", 225, f"{X264} -output_ts_offset 10"),
        ("fragments.mp4", "25", 225, f"{X264} -movflags frag_keyframe+empty_moov"),
    ],
)
def test_each_frame_is_the_source_frame_nearest_in_time(tmp_path, name, rate, count, options):
    source = tmp_path / name
    numbered(source, count, rate, options)
    shown = numbers_in(source)
    times_s = np.arange(count) / 25 if name == "b-frames.avi" else frame_times_s(source)
    output = canonical(source, tmp_path, spread=2)

    found = numbers_in(output)
    assert len(found) > encode.SEGMENT_FRAMES
    assert abs(len(found) / 30 - times_s[-1] - np.median(np.diff(times_s))) < 1.5 / 30
    assert np.allclose(frame_times_s(output), np.arange(len(found)) / 30, atol=1e-5)
    distances = np.abs(times_s[None] - np.arange(len(found))[:, None] / 30)
    chosen = distances[np.arange(len(found)), np.searchsorted(shown, found)]
    assert np.isin(found, shown).all()
    assert np.allclose(chosen, distances.min(axis=1), atol=1e-4)


def test_the_file_is_what_browsers_play(tmp_path):
    source = tmp_path / "deep.mkv"
    ffmpeg(
        "-f lavfi -i testsrc2=160x96:25:1 -f lavfi -i sine=d=2:r=44100 -ac 6 -c:a pcm_s16le",
        "-c:v libx264 -pix_fmt yuv444p10le",
        source,
    )
    output = canonical(source, tmp_path)
    video, audio = ffprobe(output)["streams"]
    expected = {"codec_name": "h264", "profile": "High", "pix_fmt": "yuv420p", "nb_frames": "30"}
    expected |= {"r_frame_rate": "30/1", "avg_frame_rate": "30/1", "sample_aspect_ratio": "1:1"}
    expected |= dict.fromkeys(("color_space", "color_transfer", "color_primaries"), "bt709")
    assert video.items() >= (expected | {"color_range": "tv", "start_time": "0.000000"}).items()
    assert (audio["codec_name"], audio["channels"], audio["sample_rate"]) == ("aac", 2, "48000")
    assert float(audio["duration"]) == pytest.approx(1, abs=0.03)
    content = output.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("709.mp4", "-vf scale=out_color_matrix=bt709 -pix_fmt yuv420p -colorspace bt709"),
        ("601.mp4", "-vf scale=out_color_matrix=bt601 -pix_fmt yuv420p -colorspace smpte170m"),
        ("untagged-sd.mp4", "-pix_fmt yuv420p"),
        ("full.mp4", "-vf scale=out_color_matrix=bt709 -pix_fmt yuvj420p -colorspace bt709"),
        ("full-601.mp4", "-pix_fmt yuvj420p -colorspace bt470bg"),
        ("mjpeg.avi", "-c:v mjpeg -q:v 2 -pix_fmt yuvj422p"),
        ("10-bit.mp4", "-vf scale=out_color_matrix=bt709 -pix_fmt yuv420p10le -colorspace bt709"),
        ("rgb.mov", "-c:v png"),
    ],
)
def test_colours_survive(tmp_path, name, options):
    chart(tmp_path / name, options)
    rgb = read_frames(canonical(tmp_path / name, tmp_path), "rgb24")[0]
    assert np.abs(patches(rgb) - COLOURS).max() <= 6


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_is_mapped_and_not_washed_out(tmp_path, transfer):
    to_hdr = f"zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:npl=203:r=tv"
    tags = f"-color_trc {transfer} -color_primaries bt2020 -colorspace bt2020nc"
    chart(tmp_path / "hdr.mp4", f"-vf format=gbrp,{to_hdr},format=yuv420p10le {tags}")
    output = canonical(tmp_path / "hdr.mp4", tmp_path)
    assert ffprobe(output)["streams"][0]["color_transfer"] == "bt709"
    # HDR keeps room above white, so colours come out darker. They must not turn grey.
    found = patches(read_frames(output, "rgb24")[0])
    assert (np.ptp(found[:3], axis=1) / found[:3].max(axis=1) > 0.5).all()
    grey, black, white = found[3:].mean(axis=1)
    assert black < 40 < 80 < grey < 140 < white


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_tags_are_applied(tmp_path, degrees):
    chart(tmp_path / "plain.mp4", "-pix_fmt yuv420p")
    source = tmp_path / "turned.mp4"
    ffmpeg("-i", tmp_path / "plain.mp4", f"-c copy -metadata:s:v rotate={degrees}", source)
    # The newer spelling, for an ffmpeg that no longer takes the tag.
    if "side_data_list" not in ffprobe(source)["streams"][0]:
        ffmpeg(f"-display_rotation {degrees} -i", tmp_path / "plain.mp4", "-c copy", source)
    ffmpeg("-i", source, tmp_path / "upright.mp4")
    output = canonical(source, tmp_path)
    assert "side_data_list" not in ffprobe(output)["streams"][0]
    expected, found = read_frames(tmp_path / "upright.mp4", "rgb24"), read_frames(output, "rgb24")
    assert np.abs(found.astype(int) - expected).mean() < 5


def test_odd_sizes_gain_a_pixel_and_are_not_resampled(tmp_path):
    stripes = np.tile(np.uint8([40, 200]), (97, 81))[:, :161]
    raw = "-f rawvideo -pix_fmt gray -s 161x97 -i - -c:v ffv1 -pix_fmt yuv420p"
    ffmpeg(raw, tmp_path / "odd.mkv", stdin=stripes.tobytes() * 3)
    frame = read_frames(canonical(tmp_path / "odd.mkv", tmp_path))[0]
    assert frame.shape == (98, 162)
    assert np.abs(frame[:97, :161].astype(int) - stripes).max() < 20


@pytest.mark.parametrize(("aspect", "size"), [("4/3", (256, 96)), ("3/4", (192, 128))])
def test_pixels_become_square(tmp_path, aspect, size):
    chart(tmp_path / "wide.mp4", f"-vf setsar={aspect} -pix_fmt yuv420p")
    (video,) = ffprobe(canonical(tmp_path / "wide.mp4", tmp_path))["streams"]
    assert (video["width"], video["height"], video["sample_aspect_ratio"]) == (*size, "1:1")


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video -q:v 2"])
def test_interlaced_video_loses_its_combs(tmp_path, codec):
    bar = "color=s=160x96:r=50:d=9,geq=lum='16+200*lt(mod(X+N*8,80),30)':cb=128:cr=128"
    source = tmp_path / "fields.mkv"
    ffmpeg(f"-f lavfi -i {bar} -vf interlace=lowpass=0 -flags +ildct+ilme -c:v {codec}", source)

    def combing(path):
        return np.abs(np.diff(read_frames(path).astype(int), axis=1)).mean(axis=(1, 2))

    assert combing(source).min() > 30
    found = combing(canonical(source, tmp_path, spread=2))
    assert len(found) == 270
    assert found.max() < 5


def test_nothing_but_picture_and_sound_passes_through(tmp_path):
    (tmp_path / "words.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nSECRET-SUBTITLE\n")
    ffmpeg("-f lavfi -i testsrc=64x64 -frames:v 1", tmp_path / "cover.jpg")
    source = tmp_path / "SECRET-NAME.mp4"
    ffmpeg(
        "-f lavfi -i testsrc2=160x96:30:1 -f lavfi -i sine=d=1 -i",
        tmp_path / "words.srt",
        "-i",
        tmp_path / "cover.jpg",
        "-map 0 -map 1 -map 2 -map 3 -c:v:0 libx264 -c:v:1 copy -c:s mov_text",
        "-disposition:v:1 attached_pic -timecode 01:02:03:04",
        "-bsf:v:0 h264_metadata=sei_user_data=086f3693-b7b3-4f2c-9653-21492feee5b8+SECRET-SEI",
        "-metadata location=+48.8577+002.2950/ -metadata title=SECRET-TITLE",
        "-metadata creation_time=2020-01-02T03:04:05 -metadata:s:v:0 handler_name=SECRET-HANDLER",
        source,
    )
    assert source.read_bytes().count(b"SECRET") >= 4
    output = canonical(source, tmp_path)
    probed = ffprobe(output)
    assert [stream["codec_type"] for stream in probed["streams"]] == ["video", "audio"]
    assert set(probed["format"]["tags"]) == {"major_brand", "minor_version", "compatible_brands"}
    assert b"SECRET" not in output.read_bytes()


def flashes_and_clicks_s(path):
    lit = read_frames(path).mean(axis=(1, 2)) > 128
    loud = np.flatnonzero(np.abs(read_sound(path)) > 0.3)
    flashes = np.flatnonzero(lit & ~np.roll(lit, 1)) / 30
    return flashes, loud[np.diff(loud, prepend=-48_000) > 24_000] / 48_000


def flash_and_click(path, rate, seconds, at_s, options=""):
    flash = f"negate=enable='between(t,{at_s},{at_s + 0.3})'"
    ffmpeg(
        f"-f lavfi -i color=s=32x32:r={rate}:d={seconds},{flash}",
        f"-f lavfi -i sine=1000:r=8000:d={seconds}:samples_per_frame=40,volume=6,"
        f"volume=0:enable='not(between(t,{at_s},{at_s + 0.05}))'",
        f"{options} -c:v libx264 -preset ultrafast -bf 2",
        path,
    )


@pytest.mark.parametrize(
    ("rate", "options"),
    [
        ("24000/1001", ""),
        ("50", ""),
        ("60000/1001", ""),
        ("60", "-vf select='gt(t,590)+lt(mod(n*n,11),4)' -vsync vfr"),
    ],
)
def test_a_flash_and_a_click_stay_together_after_ten_minutes(tmp_path, rate, options):
    flash_and_click(tmp_path / "long.mp4", rate, 602, 600.6, options)
    dataset, record = process(tmp_path / "long.mp4", tmp_path / "dataset")
    assert abs(record.recording.num_frames - 602 * 30) <= 1
    (flash,), (click,) = flashes_and_clicks_s(dataset.url(record.render.video_path))
    assert abs(flash - click) < 1 / 30
    assert abs(click - 600.6) < 0.01


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("late-picture.mkv", "-vf select='gte(t,1)' -vsync vfr"),
        ("late-picture.mp4", "-vf select='gte(t,1)' -vsync vfr"),
        ("late-sound.mkv", "-c:a pcm_s16le -af aselect='gte(t,0.7)'"),
        ("sound-gap.mkv", "-c:a pcm_s16le -af aselect='not(between(t,0.5,1.3))'"),
        ("picture-gap.mp4", "-vf select='not(between(t,0.5,1.5))' -vsync vfr"),
    ],
)
def test_sound_stays_in_step_over_late_starts_and_gaps(tmp_path, name, options):
    flash_and_click(tmp_path / name, "30", 3, 1.999, options)
    (flash,), (click,) = flashes_and_clicks_s(canonical(tmp_path / name, tmp_path))
    assert abs(flash - click) < 1 / 30


@pytest.mark.parametrize(
    ("name", "frames", "size"),
    [
        ("dolbyVision-hdr.MOV", (3, 4), (720, 1280)),
        ("h265_with_metadata_track.mp4", (3,), (1080, 1920)),
        ("pixel-motion-photo-2-hevc-tracks.mp4", (63, 64), (768, 1024)),
        ("sample_android_slow_motion.mp4", (16,), (1280, 720)),
        ("sample_rotate_and_reflect.mp4", (30,), (720, 1080)),
    ],
)
def test_real_phone_files_look_as_ffmpeg_shows_them(test_data, tmp_path, name, frames, size):
    source = test_data / "cameras/phone" / name
    found = read_frames(canonical(source, tmp_path))
    assert len(found) in frames
    assert found.shape[:0:-1] == size
    expected = np.frombuffer(
        ffmpeg("-i", source, "-map 0:v:0 -frames:v 1 -pix_fmt gray -f rawvideo -"), np.uint8
    )
    # Row by row, since a face in the picture is masked.
    rows = zip(found[0], expected.reshape(found[0].shape), strict=True)
    assert np.nanmedian([np.corrcoef(*row)[0, 1] for row in rows]) > 0.9
