% One trial: the timing script that topojax_userloop.m names. MonkeyLogic's runtime functions can
% be called from this file alone, so it has both tasks. In detection, the sample is the perturbed
% image, and the choices are the targets for no stimulation and for stimulation.

if ~isfield(TrialRecord.User, 'trial')
    error('A conditions file has no order and no stimulation. Load its _userloop.m instead.');
end
if ~TrialRecord.SimulationMode && ~(MLConfig.DAQ.eye_present && MLConfig.DAQ.reward_present)
    error('Assign the eye and the reward in the I/O menu.');
end
trial = TrialRecord.User.trial;
timing = TrialRecord.User.block.timing;
bhv_variable('trial_id', trial.trial_id);
set_iti(100);

% TaskObjects
fix_dot = 1;
sample = 2;
choices = [3 4];
trigger_line = 5;
seed = [];
detection = isfield(trial, 'seed_image');
if detection
    seed = 6;
    choice_radius = timing.target_window_deg;
else
    choice_radius = timing.image_size_deg / 2;
end

frame_ms = 1000 / timing.refresh_hz;
radius = timing.fixation_radius_deg;
% eyejoytrack reports a break when it has no time to take a sample.
fixates_until = @(end_ms) end_ms - trialtime() < 3 || eyejoytrack('holdfix', fix_dot, radius, end_ms - trialtime());
% Half a frame early, so that the next flip is exactly this many frames after the last.
after_frames = @(flip_ms, frames) flip_ms + (frames - 0.5) * frame_ms;

choice = [];
delivered = 0;
rewarded = 0;
sample_ms = [];
trigger_ms = [];

idle(timing.rest_ms);
toggleobject(fix_dot, 'status', 'on');
trialerror(4);
held = eyejoytrack('acquirefix', fix_dot, radius, timing.acquire_ms);
topojax_check_armed(MLConfig, TrialRecord.User.block);
if held
    trialerror(3);
    held = eyejoytrack('holdfix', fix_dot, radius, timing.fixation_ms);
end
shown = held;
if held && detection
    seed_ms = toggleobject(seed, 'status', 'on');
    held = fixates_until(after_frames(seed_ms, timing.seed_before_frames));
end
if held
    onset_ms = toggleobject([seed sample]);  % without a status, each changes, in one flip
    held = fixates_until(onset_ms + timing.trigger_ms - 3);
end
if held
    while trialtime() < onset_ms + timing.trigger_ms
    end
    if strcmp(trial.stimulated, '1')
        delivered = 1;
        trigger_ms = toggleobject(trigger_line, 'status', 'on') - onset_ms;
    end
    held = fixates_until(onset_ms + timing.trigger_ms + timing.ttl_ms);
    toggleobject(trigger_line, 'status', 'off');
    held = held && fixates_until(after_frames(onset_ms, timing.sample_frames));
end
if held
    offset_ms = toggleobject([seed sample]);
    sample_ms = offset_ms - onset_ms;
    if detection
        held = fixates_until(after_frames(offset_ms, timing.seed_after_frames));
    else
        held = fixates_until(after_frames(offset_ms, timing.gap_frames));
    end
end
if held && ~detection
    choices_ms = toggleobject(choices, 'status', 'on');
    held = fixates_until(after_frames(choices_ms, timing.choice_frames));
end
if held
    if detection
        toggleobject([fix_dot seed choices]);
        rewards = [~delivered, delivered];
    else
        toggleobject(fix_dot, 'status', 'off');
        rewards = strcmp({trial.reward_first, trial.reward_last}, '1');
    end
    trialerror(1);
    [chosen, rt] = eyejoytrack('acquirefix', choices, choice_radius, timing.response_ms);
    if chosen && eyejoytrack('holdfix', choices(chosen), choice_radius, timing.hold_choice_ms)
        choice = chosen - 1;
        rewarded = double(rewards(chosen));
        trialerror(6 * ~rewarded);
    end
end
toggleobject([fix_dot sample choices seed], 'status', 'off');
if shown
    topojax_record(TrialRecord, choice, delivered, rewarded, sample_ms, trigger_ms);
end
if rewarded
    goodmonkey(timing.reward_ms, 'NumReward', 1);
elseif ~isempty(choice) && timing.timeout_ms > 0
    idle(timing.timeout_ms);
end
